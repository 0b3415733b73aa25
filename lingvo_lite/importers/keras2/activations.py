"""Keras 2's activations, by the names that its files use."""

from collections.abc import Callable
from typing import Any

import keras


@keras.saving.register_keras_serializable("lingvo_lite")
def keras_2_hard_sigmoid(x: Any) -> Any:
    """Has a slope of 1/5, where Keras 3's `hard_sigmoid` has 1/6."""
    return keras.ops.hard_sigmoid(x * 1.2)


_UNCHANGED = (
    "elu", "exponential", "gelu", "linear", "mish", "relu", "selu", "sigmoid", "softmax",
    "softplus", "softsign", "swish", "tanh",
    # These come from `tf.nn`.
    "leaky_relu", "log_softmax", "relu6", "silu",
)  # fmt: skip

BY_NAME: dict[str, Callable[..., Any]] = {
    **{name: getattr(keras.activations, name) for name in _UNCHANGED},
    "hard_sigmoid": keras_2_hard_sigmoid,
    "log_softmax_v2": keras.activations.log_softmax,
    "softmax_v2": keras.activations.softmax,
}
