"""Opens Caffe models as Keras models, with no Caffe installed."""

from lingvo_lite.importers.caffe.loading import load
from lingvo_lite.importers.caffe.plugins import register

__all__ = ["load", "register"]
