"""Keras layers that are made from Params."""

from lingvo_lite.layers.activation import ActivationLayer
from lingvo_lite.layers.base import BaseLayer
from lingvo_lite.layers.batch_norm import BatchNormLayer
from lingvo_lite.layers.conformer import LConvLayer
from lingvo_lite.layers.conv import (
    BaseConv2DLayer,
    Conv2DLayer,
    ConvNN2DLayer,
    DepthwiseConv2DLayer,
    SeparableConv2DLayer,
)
from lingvo_lite.layers.deconv import DeconvLayer
from lingvo_lite.layers.dense import FCLayer, FeedForwardNet, InnerProductLayer, ProjectionLayer
from lingvo_lite.layers.dropout import DropoutLayer
from lingvo_lite.layers.group_norm import GroupNormLayer
from lingvo_lite.layers.layer_norm import LayerNorm
from lingvo_lite.layers.pooling import PoolingLayer
from lingvo_lite.layers.routing import ChannelShuffleLayer, ConcatLayer, SliceLayer
from lingvo_lite.layers.speech.attention import MultiHeadedAttention, MultiHeadedAttentionXL
from lingvo_lite.layers.speech.augmenter import SpectrumAugmenter
from lingvo_lite.layers.speech.conformer_layer import ConformerLayer
from lingvo_lite.layers.speech.local_attention import LocalSelfAttention, LocalSelfAttentionXL
from lingvo_lite.layers.speech.projection import MultiHeadedProjectionLayer
from lingvo_lite.layers.speech.stacking import StackingOverTime
from lingvo_lite.layers.speech.transformer import (
    TransformerAttentionLayer,
    TransformerFeedForwardLayer,
)
from lingvo_lite.layers.stock import KerasLayer

ConvLayer = Conv2DLayer

__all__ = [
    "ActivationLayer",
    "BaseConv2DLayer",
    "BaseLayer",
    "BatchNormLayer",
    "ChannelShuffleLayer",
    "ConcatLayer",
    "ConformerLayer",
    "Conv2DLayer",
    "ConvLayer",
    "ConvNN2DLayer",
    "DeconvLayer",
    "DepthwiseConv2DLayer",
    "DropoutLayer",
    "FCLayer",
    "FeedForwardNet",
    "GroupNormLayer",
    "InnerProductLayer",
    "KerasLayer",
    "LConvLayer",
    "LayerNorm",
    "LocalSelfAttention",
    "LocalSelfAttentionXL",
    "MultiHeadedAttention",
    "MultiHeadedAttentionXL",
    "MultiHeadedProjectionLayer",
    "PoolingLayer",
    "ProjectionLayer",
    "SeparableConv2DLayer",
    "SliceLayer",
    "SpectrumAugmenter",
    "StackingOverTime",
    "TransformerAttentionLayer",
    "TransformerFeedForwardLayer",
]
