"""Pieces of C that the loops of many ops have in common."""

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.lower.fixed_point import LARGEST
from lingvo_lite.codegen.targets.reference.program import Emitter
from lingvo_lite.ir.graph import Tensor


def plus(value: str, number: int) -> str:
    return f"{value} {'-' if number < 0 else '+'} {abs(number)}" if number else value


def centered(op: Emitter, tensor: Tensor, element: str) -> str:
    """Returns a stored value less its zero point, in 32 bits."""
    value, zero_point = f"(int32_t){element}", op.quant(tensor).zero_point
    return f"({plus(value, -zero_point)})" if zero_point else value


def rescaled(value: str, factor: tuple[int, int]) -> str:
    return f"rescale({value}, {factor[0]}, {factor[1]})"


def store(op: Emitter, value: str) -> str:
    """Returns the statement that writes a real value, or a count of steps, to the output.

    It applies the fused activation, and for steps the zero point and the limits of their type.
    """
    low, high = op.limits()
    if op.output.dtype != "float32":
        steps = plus(value, op.quant(op.output).zero_point)
        return f"$y = ({op.c_type(op.output)})clip({steps}, {c_text.number(low)}, {high});"
    if low == -LARGEST:
        return f"$y = {value};"
    return f"$y = clamp({value}, {c_text.number(low)}, {c_text.number(high)});"
