"""Replaces, in a float file, the converter's ops that TFLite Micro has only in another form."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lingvo_lite.tflite.flatbuffer import ModelFile

_CLAMPS = {"RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}


def substitute(file: ModelFile) -> None:
    file.main.operators = [new for old in file.operators for new in _equivalent(file, old)]


def _equivalent(file: ModelFile, operator: Any) -> list[Any]:
    name, inputs, outputs = file.op_name(operator), operator.inputs, operator.outputs
    if name == "SELECT" and len(set(map(file.shape, inputs))) == 1:
        return [file.make_operator("SELECT_V2", inputs, outputs)]
    if name in _CLAMPS:
        low, high = (file.add_tensor(0, "float32", np.array(n, np.float32)) for n in _CLAMPS[name])
        raised = file.add_tensor(outputs[0], "float32")
        return [
            file.make_operator("MAXIMUM", [inputs[0], low], [raised]),
            file.make_operator("MINIMUM", [raised, high], outputs),
        ]
    if name == "TILE" and file.raw(inputs[1]) is not None:
        return _tiled(file, operator) or [operator]
    return [operator]


def _tiled(file: ModelFile, operator: Any) -> list[Any]:
    """Returns a GATHER for each axis that is tiled."""
    x, counts = operator.inputs[0], file.constant(operator.inputs[1])
    steps = []
    for axis in np.flatnonzero(counts > 1):
        shape = list(file.shape(x))
        places = np.tile(np.arange(shape[axis], dtype=np.int32), counts[axis])
        y, shape[axis] = file.add_tensor(operator.outputs[0], file.dtype(x)), len(places)
        file.main.tensors[y].shape = shape
        steps.append(file.make_operator("GATHER", [x, file.add_tensor(0, "int32", places)], [y]))
        steps[-1].builtinOptionsType = schema.BuiltinOptions.GatherOptions
        steps[-1].builtinOptions = schema.GatherOptionsT()
        steps[-1].builtinOptions.axis, x = int(axis), y
    if steps:
        steps[-1].outputs = operator.outputs
    return steps
