"""Writes convolutions, dense layers, pooling and means."""

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lingvo_lite.codegen.fixed_point import mean_factor
from lingvo_lite.codegen.program import Step, emits
from lingvo_lite.tflite.window import Window


def _window(step: Step, before: Any, after: Any, size: Any, groups: int = 1) -> str:
    options = step.options
    strides = [getattr(options, f"stride{axis}", 1) for axis in "HW"]
    dilation = [getattr(options, f"dilation{axis}Factor", 1) for axis in "HW"]
    padding = "SAME" if getattr(options, "padding", None) == schema.Padding.SAME else "VALID"
    pads = Window.of(size, strides, dilation, padding).pads_for(before) or ()
    fields = {"batch": before[0], "in_c": before[3], "out_c": after[3], "groups": groups}
    pairs = {
        "in": before[1:],
        "out": after[1:],
        "size": size,
        "stride": strides,
        "dilation": dilation,
    }
    for name, pair in (pairs | {"pad": [front for front, _ in pads]}).items():
        fields |= {f"{name}_h": pair[0], f"{name}_w": pair[1]}
    return step.struct("window", fields)


@emits("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
def _kernel(step: Step) -> None:
    file, kernel = step.file, step.constant(1)
    before, after = file.shape(step.input), file.shape(step.output)
    if step.is_float != (kernel.dtype == np.float32):
        step.refuse("only its weights are quantized")
    if step.name == "FULLY_CONNECTED":
        kernel, rows = kernel[:, None, None], step.count(step.input) // kernel.shape[1]
        before, after = (rows, 1, 1, kernel.shape[3]), (rows, 1, 1, len(kernel))
    is_depthwise = step.name == "DEPTHWISE_CONV_2D"
    groups = before[3] // (1 if is_depthwise else kernel.shape[3])
    window = _window(step, before, after, kernel.shape[1:3], groups)
    bias = step.constant(2) if step.inputs[2:] not in ([], [-1]) else np.zeros(after[3], np.int32)
    (x,) = step.pointers([step.input])
    if step.is_float:
        weights = step.array("weights", kernel if is_depthwise else kernel.transpose(1, 2, 3, 0))
        step.run(
            "conv_float",
            window,
            x,
            weights,
            step.array("bias", bias.astype(np.float32)),
            *step.limits(),
        )
    else:
        step.refuse("its weights are not symmetric, or its input is a constant")


@emits("MAX_POOL_2D", "AVERAGE_POOL_2D")
def _pool(step: Step) -> None:
    size = step.options.filterHeight, step.options.filterWidth
    _run_pool(step, step.file.shape(step.input), step.file.shape(step.output), size)


def _run_pool(step: Step, before: Any, after: Any, size: Any) -> None:
    window, (x,) = _window(step, before, after, size), step.pointers([step.input])
    kernel = "pool_float" if step.is_float else "pool_int8"
    step.run(kernel, window, x, int("MAX" in step.name), *step.limits())


@emits("MEAN", "REDUCE_MAX")
def _reduce(step: Step) -> None:
    shape = step.file.shape(step.input)
    axes = sorted({int(axis) % len(shape) for axis in step.constant(1).ravel()}) or [len(shape)]
    parts = shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :]
    outer, count, inner = map(math.prod, parts)
    if count != step.count(step.input) // step.count(step.output):
        step.refuse(f"its axes {axes} are no neighbours")
    if step.is_float or step.name == "REDUCE_MAX":
        _run_pool(step, (outer, 1, count, inner), (outer, 1, 1, inner), (1, count))
        return
    before, after = step.quant(step.input), step.quant(step.output)
    factor = mean_factor(before, after, count)
    (x,) = step.pointers([step.input])
    step.run("mean_int8", x, outer, count, inner, before.zero_point, *factor, *step.limits())
