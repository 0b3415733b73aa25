"""What convolutions and dense layers share: kernel, weight norm, bias and batch norm."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from lingvo_lite import hyperparams, ops
from lingvo_lite.hyperparams import weight_init
from lingvo_lite.layers.base import BaseLayer
from lingvo_lite.layers.batch_norm import BatchNormLayer

_INITIALIZERS = {
    "constant": lambda spread, seed: keras.initializers.Constant(spread),
    "uniform": lambda spread, seed: keras.initializers.RandomUniform(-spread, spread, seed),
    "positive": lambda spread, seed: keras.initializers.RandomUniform(0, spread, seed),
    "gaussian": lambda spread, seed: keras.initializers.RandomNormal(0, spread, seed),
    "truncated": lambda spread, seed: keras.initializers.TruncatedNormal(0, spread, seed),
}


def define_normalization(p: hyperparams.Params) -> None:
    """Defines the parameters that mean the same on convolutions and on dense layers."""
    p.Define("activation", "RELU", "Name of the activation.")
    p.Define("weight_norm", False, "Use (1 + g) * w / |w| as the kernel, for each output.")
    p.Define(
        "bn_fold_weights",
        None,
        "Fold batch norm into the kernel wherever its statistics are fixed. The results stay "
        "the same, and export always folds.",
    )


class KernelLayer(BaseLayer):
    """A linear map by the weight `w`, with the optional weights `g` and `b` and the child `bn`.

    A subclass says how the kernel is applied. Output channels are the kernel's last axes.
    """

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("regularizer", None, "A Keras regularizer for `w`, or its name.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        super().__init__(params)
        self.g: Any = None
        self.b: Any = None
        self.bn: BatchNormLayer | None = None
        self.activation = "NONE"
        self.normalises_first = False
        """Whether batch norm and the activation come before the kernel."""
        self._folds = False
        try:
            self.regularizer = keras.regularizers.get(params.regularizer)
            weight_init.distribution(params.params_init, (1, 1))
        except (ValueError, TypeError, AttributeError) as error:
            self._fail(f"{error} Use a Keras regularizer and a WeightInit.")

    def _set_up_normalization(self, bn: hyperparams.Params | None, comes_first: bool) -> None:
        p = self.params
        self._require_choice("activation", ops.ACTIVATIONS)
        self._require_flags("weight_norm")
        self._require(p.bn_fold_weights in (None, True, False), "bn_fold_weights", "is no flag.")
        self.activation, self.normalises_first = p.activation, comes_first
        if bn is not None:
            self.bn = self._child(bn, name=bn.name or f"{self.name}_bn")
            self._folds = bool(p.bn_fold_weights) and not comes_first

    def _create_weights(
        self,
        input_shape: ops.Shape,
        shape: Sequence[int],
        output_axes: Sequence[int],
        bias_init: float | None,
    ) -> None:
        """Creates `w` of `shape`. `output_axes` are the sizes that make up the output channels."""
        p = self.params
        family, spread = weight_init.distribution(p.params_init, shape)
        seed = self._seed() if p.params_init.seed is None else p.params_init.seed
        self.w = self._weight("w", shape, _INITIALIZERS[family](spread, seed), self.regularizer)
        self._output_axes = tuple(output_axes)
        channels = math.prod(output_axes)
        if "weight_norm" in p and p.weight_norm:
            self.g = self._weight("g", output_axes, "zeros")
        if bias_init is not None:
            self.b = self._weight("b", [channels], keras.initializers.Constant(bias_init))
        if self.bn is not None:
            self._build_child(self.bn, input_shape if self.normalises_first else (None, channels))

    def _weight(self, name: str, shape: Sequence[int], start: Any, regularizer: Any = None) -> Any:
        # Not cast on reading, so that weight norm and folding keep full precision.
        options = {"name": name, "regularizer": regularizer, "autocast": False}
        return self.add_weight(tuple(shape), start, **options)

    @property
    def output_channels(self) -> int:
        return math.prod(self._output_axes)

    def _oriented_w(self) -> tf.Tensor:
        """Returns `w` with the output channels last."""
        return tf.convert_to_tensor(self.w)

    def _apply_kernel(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def effective_weights(self, fold: bool = True) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the kernel and the bias, if any, after weight norm and batch norm folding.

        Folding uses the moving statistics. A batch norm ahead of the kernel is left out.
        """
        kernel = self._oriented_w()
        bias = None if self.b is None else tf.convert_to_tensor(self.b)
        if self.g is not None:
            input_axes = list(range(kernel.shape.rank - len(self._output_axes)))
            kernel = (1 + tf.convert_to_tensor(self.g)) * tf.math.l2_normalize(kernel, input_axes)
        if fold and self.bn is not None and not self.normalises_first:
            factor, offset = self.bn.as_affine()
            kernel *= tf.reshape(factor, self._output_axes)
            bias = offset if bias is None else bias * factor + offset
        return kernel, bias

    def _forward(
        self,
        x: tf.Tensor,
        paddings: tf.Tensor | None = None,
        output_paddings: tf.Tensor | None = None,
        training: bool | None = None,
    ) -> tf.Tensor:
        x = ops.mask(x, paddings)
        if self.normalises_first:
            if self.bn is not None:
                x = self.bn(x, paddings=paddings, training=training)
            x = ops.mask(ops.activate(self.activation, x), paddings)
            return ops.mask(self._linear(x, fold=False), output_paddings)
        # While statistics come from the batch, normalising the one convolution's result gives the
        # outputs and gradients of folding, which would need a second convolution.
        fold = self.bn is not None and self._folds and not self.bn.updates_statistics(training)
        y = self._linear(x, fold)
        if self.bn is not None and not fold:
            y = self.bn(y, paddings=output_paddings, training=training)
        return ops.mask(ops.activate(self.activation, y), output_paddings)

    def _linear(self, x: tf.Tensor, fold: bool) -> tf.Tensor:
        kernel, bias = self.effective_weights(fold)
        y = self._apply_kernel(x, tf.cast(kernel, x.dtype))
        return y if bias is None else y + tf.cast(bias, y.dtype)
