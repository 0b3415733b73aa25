"""Turns a WeightInit into a Keras initializer."""

from collections.abc import Sequence

import keras

from lingvo_lite import hyperparams
from lingvo_lite.hyperparams import weight_init

_INITIALIZERS = {
    "constant": lambda scale, seed: keras.initializers.Constant(scale),
    "uniform": lambda scale, seed: keras.initializers.RandomUniform(-scale, scale, seed),
    "positive": lambda scale, seed: keras.initializers.RandomUniform(0, scale, seed),
    "gaussian": lambda scale, seed: keras.initializers.RandomNormal(0, scale, seed),
    "truncated": lambda scale, seed: keras.initializers.TruncatedNormal(0, scale, seed),
}


def initializer(
    init: hyperparams.Params, shape: Sequence[int], seed: int | None
) -> keras.initializers.Initializer:
    """Returns the initializer for a weight of `shape`. A seed in `init` comes before `seed`."""
    family, scale = weight_init.distribution(init, shape or (1,))
    return _INITIALIZERS[family](scale, seed if init.seed is None else init.seed)
