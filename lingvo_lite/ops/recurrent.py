"""Recurrent layers, with the formulas and the order of gates that Keras has."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from lingvo_lite.ir import time_use
from lingvo_lite.ir.op import Shape
from lingvo_lite.ops.composite import Calculator, Composite, Step, V
from lingvo_lite.ops.layout import Reshape
from lingvo_lite.ops.linear import Dense

MOST_UNROLLED_FRAMES = 512
"""A file for whole clips holds a copy of the cell's ops, though not of its weights, for each."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Recurrent(Composite):
    """Runs a cell along axis 1.

    It takes `[batch, time, channels]`, then a mask if `is_masked`, and then its first states if
    those are not zeros. It gives every frame's output, the last output, and the last states.
    """

    kernel: np.ndarray
    recurrent_kernel: np.ndarray
    bias: np.ndarray
    activation: str = "TANH"
    is_reversed: bool = False
    """Whether it starts at the last frame. Its outputs are in the order of its inputs even so."""
    is_masked: bool = False
    """The mask is `[batch, time]`. Where it is False, the states stay as they are."""
    zeroes_masked: bool = False
    """Whether the output is zero there. Otherwise it is the one before."""

    state_names: ClassVar[tuple[str, ...]] = ("output",)

    @property
    def units(self) -> int:
        return int(self.recurrent_kernel.shape[0])

    def cell(self, calculator: Calculator[V]) -> Step[V]:
        """Returns one step. Its frame has been multiplied by `kernel`, and has its bias."""
        raise NotImplementedError

    def compute(self, calculator: Calculator[V], *inputs: V) -> list[V]:
        x, given = inputs[0], inputs[1 + self.is_masked :] or [None] * len(self.state_names)
        states = [
            calculator.state(name, state, self.units, x)
            for name, state in zip(self.state_names, given, strict=True)
        ]
        projection = calculator.weighted(Dense(kernel=self.kernel, bias=self.bias))
        sequences, cell = [calculator.apply("projected", projection, x)], self.cell(calculator)
        if self.is_masked:
            sequences.append(calculator.move(Reshape(shape=(0, 0, 1)), inputs[1]))

        def step(frames: list[V], old: list[V]) -> tuple[V, list[V]]:
            output, new = cell(frames, old)
            if not self.is_masked:
                return output, new
            new = [calculator.select(frames[1], *pair) for pair in zip(new, old, strict=True)]
            return calculator.select(frames[1], output, None) if self.zeroes_masked else new[0], new

        outputs, states = calculator.loop(step, sequences, states, self.is_reversed)
        return [outputs, states[0], *states]

    def output_shapes(self, *shapes: Shape) -> list[Shape]:
        state = (shapes[0][0], self.units)
        return [(*shapes[0][:2], self.units), *[state] * (1 + len(self.state_names))]

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.output_shapes(*shapes)[0]

    def in_time(self, shapes: Sequence[Shape], moving: Sequence[bool]) -> time_use.TimeUse:
        return time_use.Recurrence(self.is_reversed, self.is_masked)

    def mixed_axes(self, rank: int) -> set[int]:
        return set(range(1, rank))

    def wide_ports(self) -> tuple[Sequence[int], Sequence[int]]:
        count, first = len(self.state_names), 1 + self.is_masked
        return range(first, first + count), range(2, 2 + count)

    def _dense(
        self, calculator: Calculator[V], start: int, stop: int, bias: np.ndarray | None = None
    ) -> Dense:
        """Returns the recurrent kernel of the gates from `start` to `stop`."""
        kernel = self.recurrent_kernel[:, start * self.units : stop * self.units]
        bias = np.zeros(kernel.shape[1], np.float32) if bias is None else bias
        return calculator.weighted(Dense(kernel=kernel, bias=bias))

    def _gates(self, calculator: Calculator[V], x: V, start: int, stop: int) -> V:
        return calculator.channels(x, start * self.units, stop * self.units)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SimpleRNN(Recurrent):
    inner_names = ("projected", "recurrent", "sum", "output")

    def cell(self, calculator: Calculator[V]) -> Step[V]:
        dense = self._dense(calculator, 0, 1)

        def step(frames: list[V], states: list[V]) -> tuple[V, list[V]]:
            recurrent = calculator.apply("recurrent", dense, states[0])
            total = calculator.binary("sum", "ADD", frames[0], recurrent)
            output = calculator.activation("output", self.activation, total)
            return output, [output]

        return step


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class LSTM(Recurrent):
    """The gates are input, forget, candidate and output."""

    cell_clip: float = 0.0
    """The largest magnitude of the cell, as TFLite's fused op has one. 0 stands for no limit."""

    state_names = ("output", "cell")
    inner_names = (
        "projected", "recurrent", "sum", "gates", "candidate", "kept", "added", "cell", "squashed",
        "output",
    )  # fmt: skip

    def cell(self, calculator: Calculator[V]) -> Step[V]:
        dense, c = self._dense(calculator, 0, 4), calculator

        def step(frames: list[V], states: list[V]) -> tuple[V, list[V]]:
            total = c.binary("sum", "ADD", frames[0], c.apply("recurrent", dense, states[0]))
            first_two = c.activation("gates", "SIGMOID", self._gates(c, total, 0, 2))
            output_gate = c.activation("gates", "SIGMOID", self._gates(c, total, 3, 4))
            candidate = c.activation("candidate", self.activation, self._gates(c, total, 2, 3))
            added = c.binary("added", "MUL", self._gates(c, first_two, 0, 1), candidate)
            kept = c.binary("kept", "MUL", self._gates(c, first_two, 1, 2), states[1])
            cell = c.binary("cell", "ADD", kept, added)
            if self.cell_clip:
                for kind, limit in (("MINIMUM", self.cell_clip), ("MAXIMUM", -self.cell_clip)):
                    cell = c.binary("cell", kind, cell, c.constant(np.array(limit, np.float32)))
            squashed = c.activation("squashed", self.activation, cell)
            output = c.binary("output", "MUL", output_gate, squashed)
            return output, [output, cell]

        return step


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class GRU(Recurrent):
    """The gates are update, reset and candidate."""

    recurrent_bias: np.ndarray | None = None
    """With one, the reset gate applies after the recurrent kernel. Without, it applies before."""

    inner_names = (
        "projected", "recurrent", "sum", "gates", "reset", "recalled", "candidate_sum", "candidate",
        "difference", "kept", "output",
    )  # fmt: skip

    def cell(self, calculator: Calculator[V]) -> Step[V]:
        c, resets_after = calculator, self.recurrent_bias is not None
        dense = self._dense(c, 0, 3 if resets_after else 2, self.recurrent_bias)
        for_candidate = dense if resets_after else self._dense(c, 2, 3)

        def step(frames: list[V], states: list[V]) -> tuple[V, list[V]]:
            x, old = frames[0], states[0]
            recurrent = c.apply("recurrent", dense, old)
            for_gates = self._gates(c, recurrent, 0, 2) if resets_after else recurrent
            total = c.binary("sum", "ADD", self._gates(c, x, 0, 2), for_gates)
            gates = c.activation("gates", "SIGMOID", total)
            update, reset = self._gates(c, gates, 0, 1), self._gates(c, gates, 1, 2)
            if resets_after:
                recalled = c.binary("recalled", "MUL", reset, self._gates(c, recurrent, 2, 3))
            else:
                recalled = c.apply("recalled", for_candidate, c.binary("reset", "MUL", reset, old))
            total = c.binary("candidate_sum", "ADD", self._gates(c, x, 2, 3), recalled)
            candidate = c.activation("candidate", self.activation, total)
            kept = c.binary("kept", "MUL", update, c.binary("difference", "SUB", old, candidate))
            output = c.binary("output", "ADD", candidate, kept)
            return output, [output]

        return step
