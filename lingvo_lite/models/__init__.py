"""Whole models as one Params tree."""

from lingvo_lite.models.blocks import Branches, Residual, Sequence
from lingvo_lite.models.networks import (
    conformer,
    ds_cnn,
    mobilenet_v1,
    mobilenet_v2,
    resnet8,
    shufflenet_v2,
    squeezenet,
    tcn,
)

__all__ = [
    "Branches",
    "Residual",
    "Sequence",
    "conformer",
    "ds_cnn",
    "mobilenet_v1",
    "mobilenet_v2",
    "resnet8",
    "shufflenet_v2",
    "squeezenet",
    "tcn",
]
