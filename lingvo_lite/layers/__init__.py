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
from lingvo_lite.layers.layer_norm import LayerNorm
from lingvo_lite.layers.pooling import PoolingLayer
from lingvo_lite.layers.routing import ChannelShuffleLayer, ConcatLayer, SliceLayer
from lingvo_lite.layers.stock import KerasLayer

ConvLayer = Conv2DLayer

__all__ = [
    "ActivationLayer",
    "BaseConv2DLayer",
    "BaseLayer",
    "BatchNormLayer",
    "ChannelShuffleLayer",
    "ConcatLayer",
    "Conv2DLayer",
    "ConvLayer",
    "ConvNN2DLayer",
    "DeconvLayer",
    "DepthwiseConv2DLayer",
    "DropoutLayer",
    "FCLayer",
    "FeedForwardNet",
    "InnerProductLayer",
    "KerasLayer",
    "LConvLayer",
    "LayerNorm",
    "PoolingLayer",
    "ProjectionLayer",
    "SeparableConv2DLayer",
    "SliceLayer",
]
