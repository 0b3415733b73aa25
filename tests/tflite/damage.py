"""Damages TFLite files at random, in their bytes or in their fields."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lingvo_lite.tflite.flatbuffer import ModelFile

_NUMBERS = [-1, 0, 0, 1, 1, 2, 3, 4, 7, 9, 77, 127]


def damaged(content, rng):
    kind = rng.integers(10)
    if kind == 0:
        return content[: rng.integers(len(content))]
    if kind < 5:
        data = np.frombuffer(content, np.uint8).copy()
        data[rng.integers(len(data), size=rng.integers(1, 6))] ^= np.uint8(1 << rng.integers(8))
        return data.tobytes()
    while True:
        model = schema.ModelT.InitFromPackedBuf(content, 0)
        fields = list(_fields(model))
        table, name = fields[rng.integers(len(fields))]
        setattr(table, name, _changed(getattr(table, name), rng))
        try:
            return ModelFile.viewing(model, 0).to_bytes()
        except (TypeError, OverflowError, IndexError, ValueError):  # The field cannot hold that.
            continue


def _fields(table):
    for name, value in vars(table).items():
        if value is not None:
            yield table, name
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "Pack"):
                yield from _fields(child)


def _changed(value, rng):
    number = int(rng.choice(_NUMBERS))
    if isinstance(value, int | float):
        return number
    if isinstance(value, np.ndarray) and value.size and rng.random() < 0.7:
        value = value.copy()
        value[rng.integers(value.size)] = np.array(number).astype(value.dtype)
        return value
    return value[:-1] if hasattr(value, "__len__") and rng.random() < 0.6 else None
