"""Writes dense layers and products of matrices."""

import numpy as np

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.lower.fixed_point import multiplier
from lingvo_lite.codegen.targets.reference import windows
from lingvo_lite.codegen.targets.reference.expressions import centered, store
from lingvo_lite.codegen.targets.reference.loops import View, loop
from lingvo_lite.codegen.targets.reference.program import Emitter, emits


@emits("FULLY_CONNECTED")
def _dense(op: Emitter) -> None:
    kernel = op.inputs[1]
    units, depth = op.file.shape(kernel)
    if op.file.raw(kernel) is not None and (op.is_float or op.file.dtype(kernel) == "int4"):
        rows = op.count(op.input) // depth
        shapes = (rows, 1, 1, depth), (rows, 1, 1, units)
        windows.convolve(op, op.constant(1)[:, None, None], *shapes)
        return
    views = {"a": View.of(op, op.input).reshape(-1, 1, depth), "b": View.of(op, kernel)}
    if (bias := op.optional_input(2)) is not None:
        views["bias"] = View.of(op, bias).reshape(units, 1)
    _multiply(op, views, View.of(op, op.output).reshape(-1, units, 1), windows.sum_type(op, 2))


@emits("BATCH_MATMUL")
def _batch_matmul(op: Emitter) -> None:
    a, b = (View.of(op, tensor) for tensor in op.inputs)
    a = a.apply(np.swapaxes, -1, -2) if op.options.adjX else a
    b = b if op.options.adjY else b.apply(np.swapaxes, -1, -2)
    views = {"a": a[..., None, :], "b": b[..., None, :, :]}
    sums = "int64" if a.dtype == "int16" else "int32"
    _multiply(op, views, View.of(op, op.output)[..., None], sums)


def _multiply(op: Emitter, views: dict[str, View], y: View, sums: str) -> None:
    """Sums the products of the views `a` and `b` over their last axis."""
    start = "$bias" if "bias" in views else "0"
    if op.is_float:
        if views["b"].dtype != "float32":
            op.refuse_dynamic_range()
        before, body, after = "float sum = 0;", "sum += $a * $b;", store(op, f"sum + {start}")
    else:
        reals = windows.real_factors(op)
        if len(reals) > 1:
            multipliers, shifts = windows.channel_factors(reals)
            views["multiplier"] = View.holding(op, "multipliers", multipliers)[:, None]
            views["shift"] = View.holding(op, "shifts", shifts)[:, None]
            factor = "$multiplier, $shift"
        else:
            factor = "{}, {}".format(*multiplier(reals[0]))
        before = f"{c_text.TYPES[sums]} sum = {start};"
        a, b = centered(op, op.input, "$a"), centered(op, op.inputs[1], "$b")
        body = f"sum += ({c_text.TYPES[sums]}){a} * {b};"
        after = store(op, f"{windows.RESCALERS[sums]}(sum, {factor})")
    loop(op, body, views | {"y": y}, inner=1, before=before, after=after)
