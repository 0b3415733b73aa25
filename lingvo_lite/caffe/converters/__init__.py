"""Turns each type of Caffe layer into Keras layers."""

from lingvo_lite.caffe.converters import elementwise, kernels, resolution, routing, scales
from lingvo_lite.caffe.converters.table import CONVERTERS

__all__ = ["CONVERTERS", "elementwise", "kernels", "resolution", "routing", "scales"]
