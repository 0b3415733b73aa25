"""Makes the network that an experiment's `model` describes, and checks that it fits the data."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite import hyperparams, ops
from lingvo_lite.common import user_code
from lingvo_lite.compiler.tracing import tracer
from lingvo_lite.hyperparams.checks import Fail, builds
from lingvo_lite.ops.fake_quant import rounding
from lingvo_lite.training.sources.splits import Splits

_EXAMPLES_TO_TRY = 8
# After any of these TensorFlow ops, probabilities are still probabilities.
_MOVES_AND_POOLS = (
    "Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Transpose",
    "Mean", "Max", "AvgPool", "MaxPool",
)  # fmt: skip


def make(given: Any, splits: Splits, fail: Fail) -> keras.Model:
    """Returns the network of a Params tree or of a function, with an output for each class."""
    shape, classes = splits.input_shape, len(splits.classes)
    if isinstance(given, hyperparams.Params) and "input_shape" in given:
        tree = given.Copy().Set(input_shape=given.input_shape or shape)
        layers = tree.layers if "layers" in tree else []
        if not (isinstance(layers, list | tuple) and all(builds(x, object) for x in layers)):
            fail(f"model.layers={layers!r:.200} must be a list of layers' Params.")
        last = layers[-1] if layers else tree
        if "num_output" in last and not last.num_output:
            last.num_output = classes
        network = tree.Instantiate()
    elif callable(given) and hasattr(given, "__code__"):
        network = user_code.blaming(given.__code__.co_filename, given, shape, classes)
    else:
        fail(f"model={given!r:.200} must be a Params tree of ll.models, or a function.")
    _require_fit(network, splits, fail)
    return splits.columns.standardizing(network) if splits.columns else network


def _require_fit(network: keras.Model, splits: Splits, fail: Fail) -> None:
    shape, classes = splits.input_shape, len(splits.classes)
    declared = getattr(network, "input_shape", (None, *shape))[1:]
    if len(declared) != len(shape) or any(
        a not in (b, None) for a, b in zip(declared, shape, strict=True)
    ):
        fail(f"the model takes {declared}, but the data has {shape}. Make them agree.")
    example = next(splits.test.batch(1).as_numpy_iterator())[0]
    given = tuple(network(example).shape)
    kinds, outputs = ("targets", "outputs") if splits.task == "values" else ("classes", "logits")
    if given != (1, classes):
        fail(
            f"the model gives {given[1:]} for an example, but the data has {classes} {kinds}. "
            f"End it with that many {outputs}."
        )


def gives_probabilities(network: keras.Model, splits: Splits, fail: Fail) -> bool:
    """Whether `network` ends in the softmax or sigmoid of its task. It refuses a wrong ending."""
    examples = next(splits.test.batch(_EXAMPLES_TO_TRY).as_numpy_iterator())[0]
    with rounding(False):
        outputs = np.asarray(network(examples), np.float32)
        is_softmax = bool((outputs >= 0).all()) and np.allclose(outputs.sum(-1), 1, atol=0.01)
        is_sigmoid = bool(((outputs >= 0) & (outputs <= 1)).all()) and (
            _last_op(network, examples) == "Sigmoid"
        )
    if splits.task == "class":
        if is_sigmoid:
            fail(
                "the model ends with the activation SIGMOID, but with task='class' one class "
                "excludes the others. Use a softmax, or no activation."
            )
        return is_softmax
    if splits.task == "labels" and is_sigmoid:
        return True
    if (name := _last_activation(network, examples[:1])) != "NONE":
        needs = "logits or a sigmoid" if splits.task == "labels" else "outputs of any value"
        fail(
            f"the model ends with the activation {name}, but task={splits.task!r} needs {needs}. "
            "Remove that activation."
        )
    return False


def _last_op(network: keras.Model, examples: np.ndarray) -> str:
    """Returns the TensorFlow op that computes the outputs, in whatever layer it hides."""
    function = tf.function(lambda x: network(x)).get_concrete_function(examples)
    op = function.outputs[0].op
    while op.type in _MOVES_AND_POOLS:
        op = op.inputs[0].op
    return str(op.type)


def _last_activation(network: keras.Model, example: Any) -> str:
    op = tracer.trace(network, example).outputs[0].op
    return str(op.name if isinstance(op, ops.Activation) else getattr(op, "activation", "NONE"))
