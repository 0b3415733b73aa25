"""Builds a loop that takes four elements of whole tensors at a time, each widened to 32 bits."""

import numpy as np

from lingvo_lite.codegen.targets.arm_helium.vectors import broadcast
from lingvo_lite.codegen.targets.reference.in_assembly import call_on
from lingvo_lite.codegen.targets.reference.loops import View, runs
from lingvo_lite.codegen.targets.reference.program import Emitter
from lingvo_lite.codegen.targets.thumb2 import Assembly

LANES = 4
RESULT, SPARE = "q2", "q3"
_SCALARS, _VECTORS = ("r4", "r5", "r6", "r7", "r8", "r10"), ("q4", "q5")


class Lanes:
    """Takes the instructions of one round. Input `i` arrives in `q<i>`, and RESULT is stored.

    Attributes:
        count: The elements that one call computes. Plain loops go through any further axes.
    """

    def __init__(self, op: Emitter) -> None:
        self._op = op
        inputs = {name: View.of(op, x) for name, x in zip("ab", op.inputs, strict=False)}
        self.count, self._steps, self._views = runs(inputs | {"y": View.of(op, op.output)})
        self._scalars: dict[int, str] = {}
        self._vectors: dict[int, str] = {}
        self._once: list[str] = []
        self._round: list[str] = []

    def __call__(self, *instructions: str) -> None:
        self._round += instructions

    def scalar(self, value: int) -> str:
        """Returns a register that holds `value`."""
        if value not in self._scalars:
            self._scalars[value] = _SCALARS[len(self._scalars)]
        return self._scalars[value]

    def vector(self, value: int) -> str:
        """Returns a register that holds `value` in each lane."""
        if value not in self._vectors:
            self._vectors[value] = _VECTORS[len(self._vectors)]
        return self._vectors[value]

    def load(self, index: int, *then: str) -> str:
        """Loads an input less its zero point, and runs `then`, just once if it is broadcast."""
        q, tensor = f"q{index}", self._op.inputs[index]
        letter, size = _access(tensor.dtype)
        centering = self.offset(q, -self._op.quant(tensor).zero_point)
        if self._steps[index]:
            self(f"vldr{letter}.s32 {q}, [r{index}], #{LANES * size}", *centering, *then)
        else:
            self._once += [f"ldrs{letter} r12, [r{index}]", f"vdup.32 {q}, r12", *centering, *then]
        return q

    def offset(self, q: str, value: int) -> list[str]:
        return [f"vadd.i32 {q}, {q}, {self.scalar(value)}"] if value else []

    def rescale(self, q: str, factor: tuple[int, int], left: int = 0) -> list[str]:
        """Returns the instructions for what `rescale` in C makes of `q << left`."""
        multiplier, shift = factor
        left += max(shift, 0)
        if multiplier == 2**30 and left and shift <= 0:
            steps = [f"vshl.i32 {q}, {q}, #{left - 1}"]
        else:
            steps = [f"vshl.i32 {q}, {q}, #{left}"] if left else []
            steps.append(f"vqrdmulh.s32 {q}, {q}, {self.scalar(multiplier)}")
        if shift < 0:
            # VRSHR rounds ties up, so negative values first lose 1.
            steps += [f"vshr.s32 {SPARE}, {q}, #31", f"vadd.i32 {q}, {q}, {SPARE}"]
            steps.append(f"vrshr.s32 {q}, {q}, #{-shift}")
        return steps

    def clip(self, q: str) -> None:
        """Turns the output steps in `q` into the stored values in RESULT."""
        low, high = (self.vector(int(limit)) for limit in self._op.limits())
        self(*self.offset(q, self._op.quant(self._op.output).zero_point))
        self(f"vmax.s32 {RESULT}, {q}, {low}", f"vmin.s32 {RESULT}, {RESULT}, {high}")

    def emit(self, table: View | None = None) -> None:
        """Defines the function and calls it. An op with one input may have a table, in r2."""
        op, views = self._op, self._views | ({"table": table} if table else {})
        code, (letter, size) = Assembly(), _access(op.output.dtype)
        saved = "".join(f"{register}, " for register in self._scalars.values())
        code.roles(**{name: f"r{index}" for index, name in enumerate(views)})
        code(f"push {{{saved}lr}}", "vpush {d8-d11}")
        for value, register in self._scalars.items():
            code.constant(register, value)
        for value, register in self._vectors.items():
            broadcast(code, register, value, "r12")
        code(*self._once)
        code.constant("r3", self.count)
        code("dlstp.32 lr, r3")
        with code.loop("letp lr,"):
            code(*self._round, f"vstr{letter}.32 {RESULT}, [r{len(op.inputs)}], #{LANES * size}")
        code("vpop {d8-d11}", f"pop {{{saved}pc}}")
        call_on(op, code, views)


def _access(dtype: str) -> tuple[str, int]:
    """Returns the letter that loads and stores have for a type, and its bytes."""
    return "b" if dtype == "int8" else "h", np.dtype(dtype).itemsize
