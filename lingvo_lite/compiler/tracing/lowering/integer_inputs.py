"""Lets Keras's layers and ops take integers, such as a camera's bytes, through a cast to float."""

from collections.abc import Callable

import keras
from keras import layers

from lingvo_lite import ops
from lingvo_lite.compiler.tracing.lowering import keras_ops, stock_layers
from lingvo_lite.compiler.tracing.lowering.emitter import Emitter, entry, require
from lingvo_lite.ir.graph import Tensor
from lingvo_lite.ops.opaque import Opaque

_CASTING = (layers.Rescaling, layers.Normalization, layers.BatchNormalization, layers.Dense)
_ARITHMETIC = ("Add", "Cast", "Divide", "Mean", "Multiply", "Subtract", "TrueDivide")
# These give the same values whether the cast comes before or after them.
_MOVING = (
    layers.Cropping1D, layers.Cropping2D, layers.Flatten, layers.Identity, layers.MaxPooling1D,
    layers.MaxPooling2D, layers.Permute, layers.Reshape, layers.ZeroPadding1D, layers.ZeroPadding2D,
)  # fmt: skip
_MOVING_OPS = ("ExpandDims", "GetItem", "Reshape", "Squeeze", "Transpose")


def computes_in_float(operation: keras.Operation, x: Tensor, result_dtype: str) -> bool:
    """Whether a call on the integers `x` gives what it would give on the same values in float."""
    if isinstance(operation, layers.Layer):
        is_move = _moves(operation) and x.dtype in ops.BYTES and result_dtype == "float32"
        return is_move or isinstance(operation, _CASTING)
    return type(operation).__name__ in _ARITHMETIC and result_dtype == "float32"


def _moves(operation: keras.Operation) -> bool:
    if isinstance(operation, layers.Layer):
        return type(operation) in _MOVING
    kind = type(operation)
    return kind.__module__.startswith("keras.") and kind.__name__ in _MOVING_OPS


def as_float(emit: Emitter, x: Tensor, lower: Callable[..., Tensor]) -> Tensor:
    """Casts `x`. Bytes are cast before any op that only moved them, which `lower` then repeats."""
    move = x.made_by(Opaque)
    if move and x.dtype in ops.BYTES and len(move.inputs) == 1 and _moves(move.op.operation):
        source = as_float(emit, move.input, lower)
        return lower(emit.graph, move.op.operation, *move.op.bind([source]))
    return x if x.is_float else emit(ops.Cast(), x, part="cast")


@entry(keras_ops.LOWERINGS, "Cast")
def _cast(emit: Emitter, call: keras.Operation, x: Tensor) -> Tensor:
    require(call.dtype == "float32")
    return x


@entry(stock_layers.LOWERINGS, layers.Resizing)
def _resizing(emit: Emitter, layer: layers.Resizing, x: Tensor, rounds: bool = False) -> Tensor:
    require(isinstance(x, Tensor) and x.rank == 4 and layer.data_format == "channels_last")
    require(layer.interpolation in ("nearest", "bilinear"))
    require(not layer.antialias and not layer.pad_to_aspect_ratio)
    if layer.crop_to_aspect_ratio:
        height, width = (size or 0 for size in x.shape[1:3])
        require(height and width)
        fitting = width * layer.height // layer.width, height * layer.width // layer.height
        for axis, (size, most) in enumerate(zip((height, width), fitting, strict=True), 1):
            if (kept := max(most, 1)) < size:
                start = (size - kept) // 2
                x = emit(ops.Slice.along(4, axis, start, start + kept), x, part="crop")
    target = (layer.height, layer.width)
    rounds = rounds and layer.interpolation == "bilinear"
    return emit(ops.Resize(method=layer.interpolation, size=target, rounds=rounds), x)
