"""Opens Caffe models as Keras models, with no Caffe installed."""

from lingvo_lite.caffe.loading import load
from lingvo_lite.caffe.plugins import register

__all__ = ["load", "register"]
