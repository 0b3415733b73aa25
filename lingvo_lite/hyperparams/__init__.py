"""Params and their text form. Nothing here imports TensorFlow."""

from lingvo_lite.hyperparams.params import Configurable, Params
from lingvo_lite.hyperparams.weight_init import WeightInit, WeightParams

__all__ = ["Configurable", "Params", "WeightInit", "WeightParams"]
