"""Finds the range of every tensor by running the graph on samples."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor
from lingvo_lite.interface import Batch
from lingvo_lite.quant.placement import Group
from lingvo_lite.tflite.quant_params import QuantParams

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


@dataclasses.dataclass(frozen=True)
class MinMax:
    """Each channel's least and greatest value, widened to include 0."""

    lows: np.ndarray
    highs: np.ndarray

    @classmethod
    def of(cls, value: Any, channels: int | None, name: str) -> "MinMax":
        rows = tf.reshape(value, [-1, channels or 1])
        lows, highs = tf.reduce_min(rows, 0).numpy(), tf.reduce_max(rows, 0).numpy()
        if lows.min() < ops.LOWEST / 2:
            lows = rows.numpy().min(0, initial=0, where=rows.numpy() > ops.LOWEST / 2)
        extremes(highs, name)
        return cls(np.minimum(lows, 0), np.maximum(highs, 0))

    @property
    def extremes(self) -> Extremes:
        return float(self.lows.min()), float(self.highs.max())

    def __or__(self, other: "MinMax") -> "MinMax":
        return MinMax(np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs))

    def __mul__(self, factors: np.ndarray) -> "MinMax":
        return MinMax(self.lows * factors, self.highs * factors)


def measure(graph: Graph, batches: Sequence[Batch]) -> dict[Tensor, MinMax]:
    found: dict[Tensor, MinMax] = {}

    def note(tensors: Sequence[Tensor], values: Sequence[Any], name: str) -> None:
        for tensor, value in zip(tensors, values, strict=True):
            if tensor.is_float:
                spread = MinMax.of(value, tensor.shape[-1] if tensor.rank > 1 else 1, name)
                found[tensor] = spread | found.get(tensor, spread)

    def step(node: Node, inputs: list[Any]) -> Any:
        try:
            result = node.op(*inputs)
        except tf.errors.InvalidArgumentError as error:
            raise ValueError(
                f"Layer {node.name!r} fails on the samples, which reach it with the shape "
                f"{tuple(inputs[0].shape)}. Give whole, real inputs. The cause: {error.message}"
            ) from None
        note(node.outputs, result if isinstance(result, list) else [result], node.name)
        return result

    for batch in batches:
        note(graph.inputs, batch, "input")
        graph.run(batch, step)
    return found


def choose_params(
    groups: Sequence[Group], found: dict[Tensor, MinMax], bits: int
) -> dict[Tensor, QuantParams]:
    grids: dict[Tensor, QuantParams] = {}
    for group in groups:
        lows, highs = zip(*(found[site].extremes for site in group.sites), strict=True)
        fixed = group.fixed and group.fixed.fixed_quant(bits)
        grids |= dict.fromkeys(
            group.tensors, fixed or QuantParams.covering(min(lows), max(highs), bits)
        )
    return grids
