"""The two residual halves of a Transformer layer."""

from typing import Any

import keras

from lingvo_lite import hyperparams
from lingvo_lite.ir.op import Shape
from lingvo_lite.layers.base import BaseLayer
from lingvo_lite.layers.dense import FeedForwardNet, ProjectionLayer
from lingvo_lite.layers.dropout import DropoutLayer
from lingvo_lite.layers.layer_norm import LayerNorm
from lingvo_lite.layers.speech.attention import MultiHeadedAttention


class TransformerFeedForwardLayer(BaseLayer):
    """Computes `x + residual_weight * fflayer(layer_norm(x))` on `[batch, time, input_dim]`.

    It takes `paddings` of shape `[batch, time]`, and returns one tensor with or without them.
    """

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("input_dim", 0, "Size of the input's last axis. Required.")
        p.Define("hidden_dim", 0, "Size of the hidden layer. Required.")
        p.Define("output_dim", 0, "Size of the output's last axis. 0 means `input_dim`.")
        p.Define("activation", "RELU", "The activation of the hidden layer.")
        p.Define("residual_weight", 1.0, "Multiplies what is added to the input.")
        p.Define("residual_dropout_prob", 0.0, "Dropout on what is added to the input.")
        p.Define("relu_dropout_prob", 0.0, "Dropout on the hidden layer.")
        p.Define("add_skip_connection", True, "Whether the input is added.")
        p.Define("pre_layer_norm", True, "Normalise the input. Otherwise, normalise the output.")
        p.Define("ln_tpl", LayerNorm.Params(), "Params of `layer_norm`.")
        p.Define("fflayer_tpl", FeedForwardNet.Params(), "Params of `fflayer`.")
        p.Define(
            "res_proj_tpl",
            ProjectionLayer.Params().Set(batch_norm=True),
            "Params of `res_proj_layer`, which brings the input to another `output_dim`.",
        )
        p.Define("residual_dropout_tpl", DropoutLayer.Params(), "Params of `residual_dropout`.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        super().__init__(params)
        self._check_params()
        p = self.params
        self.output_dim = p.output_dim or p.input_dim
        self.layer_norm = self._child(p.ln_tpl, name="fflayer_ln", input_dim=0)
        self.fflayer = self._child(
            p.fflayer_tpl,
            name="fflayer",
            input_dim=p.input_dim,
            hidden_layer_dims=[p.hidden_dim, self.output_dim],
            activation=[p.activation, "NONE"],
            dropout=[DropoutLayer.Params().Set(keep_prob=1 - r) for r in (p.relu_dropout_prob, 0)],
        )
        self.residual_dropout = self._child(
            p.residual_dropout_tpl, name="residual_dropout", keep_prob=1 - p.residual_dropout_prob
        )
        self.res_proj_layer = None
        if p.add_skip_connection and self.output_dim != p.input_dim:
            sizes = {"input_dim": p.input_dim, "output_dim": self.output_dim}
            self.res_proj_layer = self._child(
                p.res_proj_tpl, name="res_proj", activation="NONE", **sizes
            )

    def _check_params(self) -> None:
        self._require_count("input_dim")
        self._require_count("hidden_dim")
        self._require_count("output_dim", least=0)
        self._require_number("residual_weight", -float("inf"), float("inf"))
        self._require_number("residual_dropout_prob", 0, 1)
        self._require_number("relu_dropout_prob", 0, 1)
        self._require_flags("add_skip_connection", "pre_layer_norm")
        self._require_template("fflayer_tpl", FeedForwardNet)

    def build(self, input_shape: Shape) -> None:
        shape = self.compute_output_shape(input_shape)
        self._build_child(self.layer_norm, input_shape if self.params.pre_layer_norm else shape)
        self._build_child(self.residual_dropout, shape)
        for child in filter(None, (self.fflayer, self.res_proj_layer)):
            self._build_child(child, input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._require_frames(input_shape)
        return (*input_shape[:2], self.output_dim)

    def call(self, inputs: Any, paddings: Any = None, training: bool | None = None) -> Any:
        p = self.params
        x = self.layer_norm(inputs) if p.pre_layer_norm else inputs
        x = self.fflayer(x, paddings=paddings, training=training)
        x = self.residual_dropout(x, training=training)
        if self.res_proj_layer:
            inputs = self.res_proj_layer(inputs, training=training)
        if p.add_skip_connection:
            x = inputs + x * p.residual_weight
        return x if p.pre_layer_norm else self.layer_norm(x)


class TransformerAttentionLayer(BaseLayer):
    """Computes `x + atten(layer_norm(x))` on `[batch, time, input_dim]`.

    Call it as `layer(query_vec, source_vecs, paddings)`. Without `source_vecs`, it attends to the
    queries. With the source's `paddings`, it returns `(output, probabilities)`.
    """

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("input_dim", 0, "Size of the last axis, in and out. Required.")
        p.Define("hidden_dim", 0, "Size of all heads together. 0 means `input_dim`.")
        p.Define("num_heads", 8, "Number of heads.")
        p.Define("is_masked", False, "Hide later frames. Local attention has `right_context`.")
        p.Define("atten_dropout_prob", 0.0, "Dropout on the attention weights.")
        p.Define("residual_dropout_prob", 0.0, "Dropout on what is added to the input.")
        p.Define("pre_layer_norm", True, "Normalise the input. Otherwise, normalise the output.")
        p.Define("add_skip_connection", True, "Whether the input is added.")
        p.Define("add_unnormalized_input", True, "Add the input as it was before `layer_norm`.")
        p.Define("ln_tpl", LayerNorm.Params(), "Params of `layer_norm`, or None.")
        p.Define("atten_tpl", MultiHeadedAttention.Params(), "Params of `atten`.")
        p.Define("dropout_tpl", DropoutLayer.Params(), "Params of `residual_dropout`.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        super().__init__(params)
        p = self.params
        self._require_number("residual_dropout_prob", 0, 1)
        self._require_flags("is_masked", "pre_layer_norm")
        self._require_flags("add_skip_connection", "add_unnormalized_input")
        self._require_template("atten_tpl", MultiHeadedAttention)
        self.layer_norm = None
        if p.ln_tpl is not None:
            self.layer_norm = self._child(p.ln_tpl, name="atten_ln", input_dim=0)
        self.atten = self._child(
            p.atten_tpl,
            name="multihead_atten",
            input_dim=p.input_dim,
            hidden_dim=p.hidden_dim or p.input_dim,
            num_heads=p.num_heads,
            atten_dropout_prob=p.atten_dropout_prob,
        )
        self.residual_dropout = self._child(
            p.dropout_tpl, name="residual_dropout", keep_prob=1 - p.residual_dropout_prob
        )

    def build(self, input_shape: Shape) -> None:
        for child in filter(None, (self.atten, self.layer_norm, self.residual_dropout)):
            self._build_child(child, input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape: Shape = self.atten.compute_output_shape(input_shape)
        return shape

    def compute_output_spec(
        self, query_vec: Any, source_vecs: Any = None, paddings: Any = None, **options: Any
    ) -> Any:
        return self.atten.compute_output_spec(query_vec, source_vecs, paddings=paddings)

    def call(
        self,
        query_vec: Any,
        source_vecs: Any = None,
        paddings: Any = None,
        per_step_padding_override: Any = None,
        training: bool | None = None,
    ) -> Any:
        p = self.params
        x = self.layer_norm(query_vec) if self.layer_norm and p.pre_layer_norm else query_vec
        results = self.atten(
            x,
            source_vecs,
            paddings=paddings,
            per_step_padding=per_step_padding_override,
            is_causal=p.is_masked and per_step_padding_override is None,
            training=training,
        )
        y = self.residual_dropout(keras.tree.flatten(results)[0], training=training)
        if p.add_skip_connection:
            y = y + (query_vec if p.add_unnormalized_input else x)
        if self.layer_norm and not p.pre_layer_norm:
            y = self.layer_norm(y)
        return y if paddings is None else (y, results[1])
