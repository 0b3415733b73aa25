"""The form of the graph that a file holds. `write` and `read` turn one into the other."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lingvo_lite.common.nests import Shape
from lingvo_lite.ir.graph import Graph, Node, OpT, Tensor
from lingvo_lite.ir.op import Op
from lingvo_lite.ir.origin import Origin
from lingvo_lite.ir.stage import Stage
from lingvo_lite.tflite.rules import OLDEST, Version


class Meaning(NamedTuple):
    """What an op of the file must compute, as an op on real values."""

    op: Op
    inputs: tuple[int, ...]
    """Which inputs of the builtin op it takes. It holds the other operands itself."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class BuiltinOp(Op):
    """One of TFLite's ops. Earlier stages hold those that no primitive op stands for."""

    name: str
    results: tuple[tuple[Shape, str], ...]
    """The shape and type of each output."""
    options: Any = None
    """Its options table, as an object of TFLite's schema."""
    version: Version = OLDEST
    """What its file asked for. The table of builtins may ask for more."""
    absent: tuple[int, ...] = ()
    """The positions of optional inputs that are left out."""
    subgraphs: Mapping[str, Graph] = dataclasses.field(default_factory=dict)
    """The graphs that it calls, such as a loop's body, by the field of `options` for each."""
    meaning: Meaning | None = None
    """The compiler leaves it here for the per-op check. A file does not hold it."""

    last_stage = Stage.BUILTIN

    @property
    def builtin(self) -> str:
        return self.name

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.results[0][0]

    def mixed_axes(self, rank: int) -> set[int]:
        return set(range(rank))

    def channel_sources(self, *shapes: Shape) -> None:
        return None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Memory(Op):
    """A tensor that an op of another tool's file works in, or keeps a state in."""

    last_stage = Stage.BUILTIN


class BuiltinGraph(Graph):
    """Its ops run in the order in which they were added, and may have no effect but on a state."""

    def __init__(self, name: str, inputs: Sequence[Tensor]) -> None:
        super().__init__(name, inputs)
        self.metadata: dict[str, Any] = {}
        """This package's own record."""
        self._schedule: list[Node] = []

    def nodes(self) -> list[Node]:
        return list(self._schedule)

    def operators(self) -> list[Node[BuiltinOp]]:
        """Returns the nodes that are ops of the file, in its order. The others hold constants."""
        return [operator for node in self._schedule if (operator := node.as_a(BuiltinOp))]

    def add_node(
        self, op: OpT, inputs: Sequence[Tensor], outputs: Sequence[Tensor], origin: Origin
    ) -> Node[OpT]:
        self._schedule.append(node := super().add_node(op, inputs, outputs, origin))
        return node


def operands(node: Node[BuiltinOp]) -> list[Tensor | None]:
    """Returns the inputs at their places in the file, with None for those that are left out."""
    found: list[Tensor | None] = list(node.inputs)
    for position in node.op.absent:
        found.insert(position, None)
    return found
