"""Finds the range of every tensor by running the graph on samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor
from lingvo_lite.graph.samples import Batch
from lingvo_lite.ops.grids import Grid
from lingvo_lite.quant.placement import Group

Extremes = tuple[float, float]


def extremes(values: np.ndarray, name: str) -> Extremes:
    """Returns the least and greatest value, widened to include 0."""
    low = float(values.min(initial=0, where=values > ops.LOWEST / 2))
    high = float(values.max(initial=0))
    if not np.isfinite(high):
        raise ValueError(
            f"Layer {name!r} gives NaN or infinity on the samples, so it has no integer range. "
            "Check the samples and the weights."
        )
    return low, high


def measure(graph: Graph, batches: Sequence[Batch]) -> dict[Tensor, Extremes]:
    found: dict[Tensor, Extremes] = {}

    def note(tensors: Sequence[Tensor], values: Sequence[Any], name: str) -> None:
        for tensor, value in zip(tensors, values, strict=True):
            if tensor.is_float:
                low, high = extremes(np.asarray(value), name)
                old_low, old_high = found.get(tensor, (0, 0))
                found[tensor] = min(low, old_low), max(high, old_high)

    def step(node: Node, inputs: list[Any]) -> Any:
        result = node.op(*inputs)
        note(node.outputs, result if isinstance(result, list) else [result], node.name)
        return result

    for batch in batches:
        note(graph.inputs, batch, "input")
        graph.run(batch, step)
    return found


def assign_grids(groups: Sequence[Group], found: dict[Tensor, Extremes], bits: int) -> None:
    for group in groups:
        lows, highs = zip(*(found[site] for site in group.sites), strict=True)
        fixed = group.fixed and group.fixed.fixed_grid(bits)
        grid = fixed or Grid.covering(min(lows), max(highs), bits)
        for tensor in group.tensors:
            tensor.grid = grid
