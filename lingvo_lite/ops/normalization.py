"""Layer normalization and its relatives, which take their statistics from each frame."""

import dataclasses

import numpy as np

from lingvo_lite.ops.composite import Calculator, Composite, V
from lingvo_lite.ops.elementwise import Requantize
from lingvo_lite.ops.pooling import Reduce


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Normalize(Composite):
    """Divides by the root mean square over the last axes, then scales and shifts."""

    scale: np.ndarray
    """It has the shape of the axes that are normalized."""
    shift: np.ndarray | None = None
    epsilon: float
    """It is added to the mean square."""
    centers: bool = True
    """Whether the mean is subtracted first."""

    inner_names = ("input", "centered", "normalized", "scaled", "shifted")

    def compute(self, calculator: Calculator[V], *inputs: V) -> list[V]:
        c, x = calculator, calculator.apply("input", Requantize(), inputs[0])
        axes = tuple(sorted(self.mixed_axes(len(c.shape(x)))))
        if self.centers:
            # The mean has the scale of `x`, so that a constant frame becomes exactly zero.
            mean = c.move(Reduce(kind="AVG", axes=axes, keepdims=True), x)
            x = c.binary("centered", "SUB", x, mean)
        y = c.divide_by_rms("normalized", x, axes, self.epsilon)
        y = c.binary("scaled", "MUL", y, c.constant(self.scale))
        return [y if self.shift is None else c.binary("shifted", "ADD", y, c.constant(self.shift))]

    def mixed_axes(self, rank: int) -> set[int]:
        return set(range(rank - len(self.scale.shape), rank))
