"""Keras layers from Lingvo-style Params, exported to TFLite files that are checked."""

from lingvo_lite import caffe, layers, models, training
from lingvo_lite.codegen.generating import generate_c
from lingvo_lite.exporting.comparison import compare
from lingvo_lite.exporting.export import export
from lingvo_lite.graph.rebuilding import optimize
from lingvo_lite.hyperparams import Params, WeightInit
from lingvo_lite.layers.checkpoint import load_lingvo_checkpoint
from lingvo_lite.layers.qdomain import QDomain
from lingvo_lite.quant.trainable import quantize
from lingvo_lite.runtime.runner import Runner
from lingvo_lite.runtime.streams import Stream

__all__ = [
    "Params",
    "QDomain",
    "Runner",
    "Stream",
    "WeightInit",
    "caffe",
    "compare",
    "export",
    "generate_c",
    "layers",
    "load_lingvo_checkpoint",
    "models",
    "optimize",
    "quantize",
    "training",
]
