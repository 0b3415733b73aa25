"""The layers that TensorFlow Model Optimization (tfmot) leaves in a model."""

import itertools
from typing import Any

import h5py
import keras

from lingvo_lite.common.errors import UserError

PRUNING_WRAPPER = "PruneLowMagnitude"
PRUNING_STATE = ("mask", "pruning_step", "threshold")
REFUSED = {
    **dict.fromkeys(
        ("QuantizeLayer", "QuantizeWrapper", "QuantizeWrapperV2"),
        "tfmot (tensorflow-model-optimization) quantized this model, and only TensorFlow's "
        "converter keeps the ranges that it learned. In Keras 2, load it inside "
        "tfmot.quantization.keras.quantize_scope(), and convert it with "
        "tf.lite.TFLiteConverter.from_keras_model and optimizations=[tf.lite.Optimize.DEFAULT]. "
        "Then give that .tflite file to the command.",
    ),
    "ClusterWeights": "tfmot (tensorflow-model-optimization) clustered this model. In Keras 2, "
    "load it inside tfmot.clustering.keras.cluster_scope(), and save what "
    "tfmot.clustering.keras.strip_clustering returns.",
}


def without_wrapper(entry: dict[str, Any]) -> dict[str, Any]:
    """Returns the layer inside a pruning wrapper. Other layers still call it by the outer name."""
    outer = entry["config"]
    inner = outer["layer"]
    shape = {key: outer[key] for key in ("batch_input_shape",) if key in outer}
    return entry | {
        "class_name": inner["class_name"],
        "config": inner["config"] | shape,
        "name": outer["name"],
        "is_pruned": True,
    }


def apply_masks(layer: keras.Layer, state: list[h5py.Dataset]) -> None:
    """Zeroes the pruned weights, as the wrapper did before each call.

    A file from the middle of an epoch has values there. In the wrapper's `state`, each mask is
    followed by its threshold, and the masks have the order of their weights.
    """
    variables = iter(layer.weights)
    for mask, following in itertools.pairwise(state):
        if mask.ndim and not following.ndim:
            variable = next((v for v in variables if tuple(v.shape) == mask.shape), None)
            if variable is None:
                raise UserError(f"its pruning mask of shape {mask.shape} fits none of its weights.")
            variable.assign(variable.numpy() * mask[()])
