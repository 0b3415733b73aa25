"""Finds the true shapes of a file's tensors, for a user such as C that cannot work them out."""

import math

import numpy as np

from lingvo_lite.common.errors import UserError
from lingvo_lite.runtime.runner import LoadedFile
from lingvo_lite.tflite.flatbuffer import ModelFile, items

Shapes = dict[int, tuple[int, ...]]


def true_shapes(content: bytes, source: str) -> Shapes:
    """Returns the shape of each tensor that an op computes, for inputs of their stored shapes.

    A converter stores 1 for any size that it leaves open. Under an open batch size,
    `Reshape((-1, 4))` is therefore stored as 1x1x4. LiteRT works the sizes out again.

    Raises:
        ValueError: If LiteRT refuses the file, or if one of our own files has a wrong fixed size.
    """
    loaded = LoadedFile(content, source, keeps_tensors=True, time_limit="auto", isolation="always")
    file = loaded.file
    names = file.result_names()
    # A shape that ops compute is known only after a run.
    if "SHAPE" in map(file.op_name, file.operators) or any(
        None in file.open_shape(tensor) for tensor in names
    ):
        loaded.engine([np.ones(file.shape(x), file.dtype(x)) for x in file.main.inputs])
    computed, shapes, is_ours = loaded.engine.shapes(), {}, bool(file.metadata)
    for tensor, name in names.items():
        stored = file.shape(tensor)
        true = computed.get(tensor, stored)
        shapes[tensor] = stored if math.prod(stored) == math.prod(true) == 1 else true
        if is_ours and shapes[tensor] != stored == file.open_shape(tensor):
            raise UserError(
                f"{source} gives {name!r:.80} the shape {stored}, but its op computes {true}. The "
                "file is damaged. Copy or export it again."
            )
    return shapes


def with_bias_axes_mended(file: ModelFile, content: bytes) -> bytes:
    """Old converters gave a depthwise bias the axis of its kernel, and LiteRT now refuses that."""
    records = [t.quantization for t in file.main.tensors if len(items(t.shape)) == 1]
    if wrong := [record for record in records if record and record.quantizedDimension]:
        for record in wrong:
            record.quantizedDimension = 0
        return file.to_bytes()
    return content


def mend(file: ModelFile, content: bytes) -> bytes:
    """Gives `file` its true shapes. Returns its `content` so changed, as both runtimes take it."""
    content = with_bias_axes_mended(file, content)
    shapes = true_shapes(content, file.source)
    stale = {index: shape for index, shape in shapes.items() if shape != file.shape(index)}
    for index, shape in stale.items():
        file.main.tensors[index].shape = np.array(shape, np.int32)
    content = file.to_bytes() if stale else content
    for tensor in file.main.tensors:  # In C, no size is open.
        tensor.shapeSignature = None
    return content
