"""Turns each type of Caffe layer into Keras layers."""

from lingvo_lite.importers.caffe.converters import (
    detectors,
    elementwise,
    kernels,
    resolution,
    routing,
    scales,
)
from lingvo_lite.importers.caffe.converters.table import CONVERTERS

__all__ = ["CONVERTERS", "detectors", "elementwise", "kernels", "resolution", "routing", "scales"]
