"""Integer arithmetic and activations on whole tensors, as in gates and norms.

Each function returns whether it wrote its op. If not, the op gets the plain loop.
"""

import numpy as np

from lingvo_lite.codegen.lower import lookup_tables
from lingvo_lite.codegen.lower.fixed_point import addition_factors, multiplier
from lingvo_lite.codegen.targets.arm_helium.lanes import LANES, RESULT, SPARE, Lanes
from lingvo_lite.codegen.targets.reference.loops import View
from lingvo_lite.codegen.targets.reference.program import Emitter
from lingvo_lite.codegen.targets.reference.unary import sigmoid_factor


def _lanes(op: Emitter, dtypes: tuple[str, ...] = ("int8", "int16")) -> Lanes | None:
    """Returns None for other types, and for runs that would not fill one vector."""
    if not all(x.dtype in dtypes and x.quant for x in (*op.inputs, op.output)):
        return None
    lanes = Lanes(op)
    return lanes if lanes.count >= LANES else None


def add(op: Emitter) -> bool:
    if not (lanes := _lanes(op)):
        return False
    first, second, result = map(op.quant, (*op.inputs, op.output))
    factors, extra_bits = addition_factors(first, second, result), 20 if result.bits == 8 else 15
    a, b = (lanes.load(i, *lanes.rescale(f"q{i}", factors[i], extra_bits)) for i in range(2))
    lanes(f"v{op.name.lower()}.i32 {RESULT}, {a}, {b}", *lanes.rescale(RESULT, factors[2]))
    lanes.clip(RESULT)
    lanes.emit()
    return True


def multiply(op: Emitter) -> bool:
    if not (lanes := _lanes(op)):
        return False
    first, second, result = map(op.quant, (*op.inputs, op.output))
    lanes(f"vmul.i32 {RESULT}, {lanes.load(0)}, {lanes.load(1)}")
    lanes(*lanes.rescale(RESULT, multiplier(first.scale * second.scale / result.scale)))
    lanes.clip(RESULT)
    lanes.emit()
    return True


def requantize(op: Emitter) -> bool:
    """Writes QUANTIZE, and ABS, which rescales in the same way."""
    if not (lanes := _lanes(op)):
        return False
    x = lanes.load(0)
    if op.name == "ABS":
        lanes(f"vabs.s32 {x}, {x}")
    lanes(*lanes.rescale(x, multiplier(op.quant(op.input).scale / op.quant(op.output).scale)))
    lanes.clip(x)
    lanes.emit()
    return True


def sigmoid(op: Emitter) -> bool:
    """Follows `arithmetic/sigmoid_int16.c`. Both curves are symmetric about their middle."""
    if not (lanes := _lanes(op, ("int16",))) or op.quant(op.input).zero_point:
        return False
    (factor, shift), is_tanh = sigmoid_factor(op), op.name == "TANH"
    bits, top = (8, 65535) if is_tanh else (9, 65534)
    x, size, segment = lanes.load(0), RESULT, SPARE
    lanes(f"vmul.i32 {x}, {x}, {lanes.scalar(factor)}")
    if shift:
        lanes(f"vrshr.s32 {x}, {x}, #{shift}")
    lanes(f"vabs.s32 {size}, {x}", f"vmin.s32 {size}, {size}, {lanes.vector(255 << bits)}")
    lanes(f"vshr.s32 q1, {size}, #{bits}", f"vldrw.u32 {segment}, [r2, q1, uxtw #2]")
    lanes(f"vmla.s32 {size}, q1, {lanes.scalar(-1 << bits)}", f"vshr.s32 {x}, {x}, #31")
    lanes(f"vmullb.s16 {RESULT}, {size}, {segment}", f"vshr.s32 {segment}, {segment}, #16")
    lanes(f"vmla.s32 {RESULT}, {segment}, {lanes.scalar(1 << bits)}")
    lanes(f"veor {RESULT}, {RESULT}, {x}", f"vrshr.s32 {RESULT}, {RESULT}, #{8 if is_tanh else 10}")
    lanes(*lanes.offset(RESULT, 0 if is_tanh else 2**14))
    lanes.emit(View.holding(op, "segments", _segments(top))[0])
    return True


def _segments(top: int) -> np.ndarray:
    """Returns words with a point's height above the middle, and in the lower half its slope."""
    points = lookup_tables.sigmoid_points().astype(np.int32)
    heights, slopes = np.append(points[:-1], top) - 2**15, np.append(np.diff(points), 0)
    return np.asarray(heights << 16 | slopes & 0xFFFF, np.int32)
