"""Writes convolutions and pooling."""

from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.c99.c_text import braced
from lingvo_lite.codegen.lower.fixed_point import multiplier
from lingvo_lite.codegen.targets.reference.program import Emitter, emits
from lingvo_lite.ir.window import Window
from lingvo_lite.tflite.flatbuffer import items

RESCALERS = {"int32": "rescale", "int64": "rescale_wide"}
"""The C function that rescales a sum of each type."""


def sum_type(op: Emitter, bias_position: int) -> str:
    """Returns the type in which Micro sums. That decides how the sum is rescaled."""
    if op.file.dtype(op.output) != "int16":
        return "int32"
    bias = op.optional_input(bias_position)
    return "int32" if bias is not None and op.file.dtype(bias) == "int32" else "int64"


def real_factors(op: Emitter) -> np.ndarray:
    """Returns what turns a sum into steps of the output, for each scale of the weights."""
    op.quant(op.inputs[1])
    scales = np.array(op.file.main.tensors[op.inputs[1]].quantization.scale, np.float64)
    return scales * op.quant(op.input).scale / op.quant(op.output).scale


def channel_factors(reals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    multipliers, shifts = zip(*map(multiplier, reals), strict=True)
    return np.array(multipliers, np.int32), np.array(shifts, np.int8)


def _window(
    op: Emitter, before: Sequence[int], after: Sequence[int], size: Sequence[int], groups: int = 1
) -> str:
    options, is_transposed = op.options, op.name == "TRANSPOSE_CONV"
    strides = [getattr(options, f"stride{axis}", 1) for axis in "HW"]
    dilation = [getattr(options, f"dilation{axis}Factor", 1) for axis in "HW"]
    padding = "SAME" if getattr(options, "padding", None) == schema.Padding.SAME else "VALID"
    padded = tuple(after if is_transposed else before)
    pads = Window.of(size, strides, dilation, padding).pads_for(padded) or ()
    fields = {"batch": before[0], "in_c": before[3], "out_c": after[3], "groups": groups}
    pairs = {
        "in": before[1:],
        "out": after[1:],
        "size": size,
        "stride": strides,
        "dilation": dilation,
        "pad": [front for front, _ in pads],
    }
    for name, pair in pairs.items():
        fields |= {f"{name}_h": pair[0], f"{name}_w": pair[1]}
    return op.struct("window", fields | {"is_transposed": int(is_transposed)})


@emits("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
def _convolution(op: Emitter) -> None:
    kernel = op.constant(1).swapaxes(0, 3) if op.name == "DEPTHWISE_CONV_2D" else op.constant(1)
    convolve(op, kernel, op.file.shape(op.input), op.file.shape(op.output))


def convolve(op: Emitter, kernel: np.ndarray, before: Sequence[int], after: Sequence[int]) -> None:
    """Applies a kernel of shape `[out, height, width, in / groups]`."""
    if op.is_float != (kernel.dtype == np.float32):
        op.refuse_dynamic_range()
    window = _window(op, before, after, kernel.shape[1:3], before[3] // kernel.shape[3])
    position = 3 if op.name == "TRANSPOSE_CONV" else 2
    bias = np.zeros(after[3]) if op.optional_input(position) is None else op.constant(position)
    x = op.program.pointer(op.input)
    if op.is_float:
        weights = op.array("weights", kernel.transpose(1, 2, 3, 0))
        biases = op.array("bias", bias.astype(np.float32))
        op.run("conv_float", window, x, weights, biases, *op.limits())
        return
    reals, sums = np.broadcast_to(real_factors(op), after[3]), sum_type(op, position)
    if kernel.dtype != np.int8 or any(
        items(op.file.main.tensors[op.inputs[1]].quantization.zeroPoint)
    ):
        op.refuse("its weights are not symmetric integers of 8 bits or fewer")
    if sums == "int64":
        op.program.section.include("targets/arithmetic/rescale_wide")
    multipliers, shifts = channel_factors(reals)
    arrays = {
        "weights": kernel,
        "bias": bias.astype(sums),
        "multipliers": multipliers,
        "shifts": shifts,
    }
    op.run(
        "conv_integer",
        window,
        x,
        op.quant(op.input).zero_point,
        *(op.array(role, values) for role, values in arrays.items()),
        f"(struct output_range){braced([op.quant(op.output).zero_point, *op.limits()])}",
        T=op.c_type(op.input),
        SUM=c_text.TYPES[sums],
        RESCALE=RESCALERS[sums],
    )


@emits("MAX_POOL_2D", "AVERAGE_POOL_2D")
def _pool(op: Emitter) -> None:
    size = op.options.filterHeight, op.options.filterWidth
    window = _window(op, op.file.shape(op.input), op.file.shape(op.output), size)
    arguments = window, op.program.pointer(op.input), int(op.name == "MAX_POOL_2D"), *op.limits()
    if op.is_float:
        op.run("pool_float", *arguments)
    else:
        op.run("pool_integer", *arguments, T=op.c_type(op.input))
