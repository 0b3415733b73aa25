"""Finds the range of every tensor from its values on samples."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor
from lingvo_lite.interface import Batch
from lingvo_lite.quant.placement import Group
from lingvo_lite.tflite.quant_params import QuantParams

Extremes = tuple[float, float]


class Calibrated(QuantParams):
    """Parameters that were chosen for the file alone. The model itself does not round there."""


def extremes(values: np.ndarray, name: str) -> Extremes:
    """Returns the least and greatest value, widened to include 0."""
    return Statistics.of(values, 1, name).extremes


@dataclasses.dataclass(frozen=True)
class Statistics:
    """What a tensor's values were in each channel. The extremes are widened to include 0."""

    lows: np.ndarray
    highs: np.ndarray
    means: np.ndarray
    mean_squares: np.ndarray
    count: int

    @classmethod
    def of(cls, value: np.ndarray, channels: int | None, name: str) -> "Statistics":
        rows = np.reshape(value, [-1, channels or 1])
        lows, highs = rows.min(0, initial=0), rows.max(0, initial=0)
        if lows.min() < ops.LOWEST / 2:  # Such a value stands for minus infinity, and saturates.
            rows = np.where(rows < ops.LOWEST / 2, 0, rows)
            lows = rows.min(0, initial=0)
        if not np.isfinite(highs).all():
            raise ValueError(
                f"Layer {name!r} gives NaN or infinity on the samples, so it has no integer "
                "range. Check the samples and the weights."
            )
        shares = np.full(len(rows), 1 / max(len(rows), 1), np.float32)
        with np.errstate(over="ignore"):
            return cls(lows, highs, shares @ rows, shares @ np.square(rows), len(rows))

    @property
    def extremes(self) -> Extremes:
        return float(self.lows.min()), float(self.highs.max())

    def __or__(self, other: "Statistics") -> "Statistics":
        count = self.count + other.count
        share = other.count / max(count, 1)
        return Statistics(
            np.minimum(self.lows, other.lows),
            np.maximum(self.highs, other.highs),
            self.means + share * (other.means - self.means),
            self.mean_squares + share * (other.mean_squares - self.mean_squares),
            count,
        )

    def __mul__(self, factors: np.ndarray) -> "Statistics":
        """Returns the statistics of the tensor times a positive factor for each channel."""
        scaled = self.lows * factors, self.highs * factors, self.means * factors
        return Statistics(*scaled, self.mean_squares * factors**2, self.count)


def observe(values: Iterable[tuple[Tensor, np.ndarray]]) -> dict[Tensor, Statistics]:
    """Returns the statistics of each float tensor, over all the values that come for it."""
    found: dict[Tensor, Statistics] = {}
    for tensor, value in values:
        _note(found, tensor, value)
    return found


def _note(found: dict[Tensor, Statistics], tensor: Tensor, value: np.ndarray) -> None:
    if tensor.is_float:
        name = tensor.producer.name if tensor.producer else "input"
        new = Statistics.of(value, tensor.shape[-1] if tensor.rank > 1 else 1, name)
        found[tensor] = found[tensor] | new if tensor in found else new


def measure(graph: Graph, batches: Sequence[Batch]) -> dict[Tensor, Statistics]:
    """Like `observe`, but runs the graph itself. Its layers need not be exportable."""
    found: dict[Tensor, Statistics] = {}

    def compute(node: Node, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        try:
            results: list[tf.Tensor] = tf.nest.flatten(node.op(*inputs))
        except tf.errors.InvalidArgumentError as error:
            raise ValueError(
                f"Layer {node.name!r} fails on the samples, which reach it with the shape "
                f"{tuple(inputs[0].shape)}. Give whole, real inputs. The cause: {error.message}"
            ) from None
        for tensor, result in zip(node.outputs, results, strict=True):
            _note(found, tensor, np.asarray(result))
        return results

    for batch in batches:
        for tensor, x in zip(graph.inputs, batch, strict=True):
            _note(found, tensor, x)
        graph.run(batch, compute)
    return found


def choose_params(
    groups: Sequence[Group], found: Mapping[Tensor, Statistics], bits: int
) -> dict[Tensor, QuantParams]:
    """Returns, for the tensors of each group, parameters that cover all its observed values."""
    chosen: dict[Tensor, QuantParams] = {}
    for group in groups:
        lows, highs = zip(*(found[tensor].extremes for tensor in group.observed), strict=True)
        fixed = group.fixed and group.fixed.fixed_quant(bits)
        quant = Calibrated(**vars(fixed or QuantParams.covering(min(lows), max(highs), bits)))
        chosen |= dict.fromkeys(group.tensors, quant)
    return chosen
