"""Gives a graph its grids from samples, and lowers the error without training."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor
from lingvo_lite.graph.rewrites import Changes
from lingvo_lite.graph.samples import Samples
from lingvo_lite.interface import Batch
from lingvo_lite.quant import calibration, equalization
from lingvo_lite.quant.placement import Group
from lingvo_lite.quant.simulation import Simulation
from lingvo_lite.tflite.quant_params import QuantParams

EQUALIZED = "equalize channels"
_WIDE = 128
_SHARING_STEPS = 3


def calibrate(graph: Graph, groups: Sequence[Group], samples: Samples, bits: int) -> Changes:
    """Gives a grid to each tensor of `groups` that has none. Returns the steps that it kept."""
    found = calibration.measure(graph, samples.batches())
    changes: Changes = {}
    if bits == 8 and not graph.is_quantized:
        refinement = _Refinement(graph, groups, found, *samples.two_parts())
        changes |= refinement.attempt(EQUALIZED, refinement.equalize)
        changes |= refinement.share_scales()
        changes |= refinement.attempt("correct biases", refinement.correct_biases)
        found = refinement.found
    for tensor, grid in calibration.choose_params(groups, found, bits).items():
        tensor.quant = tensor.quant or grid
    return changes


class _Refinement:
    """Fits each step on one batch, and keeps it if it lowers the output error on another."""

    def __init__(
        self,
        graph: Graph,
        groups: Sequence[Group],
        found: dict[Tensor, calibration.MinMax],
        fitting: Batch,
        held_out: Batch,
    ) -> None:
        self._graph, self._groups, self.found = graph, groups, found
        self._fitting, self._held_out = fitting, held_out
        self._wanted = graph.run(held_out)
        self._least_error = self._error()

    def attempt(self, title: str, step: Callable[[], list[str]]) -> Changes:
        old_ops, old_found = {node: node.op for node in self._graph.nodes()}, dict(self.found)
        names = step()
        if names and (error := self._error()) < self._least_error:
            self._least_error = error
            return {title: names}
        self.found = old_found
        for node, op in old_ops.items():
            node.op = op
        return {}

    def equalize(self) -> list[str]:
        powers = self._at_kernels(lambda node, x: tf.square(x))
        by_tensor = {node.input: power for node, power in powers.items()}
        return equalization.equalize(self._graph, self.found, by_tensor)

    def share_scales(self) -> Changes:
        """Rounds a wide lone batch norm to one grid, which saves 16 bytes a channel."""
        names = []
        for node in self._graph.each(ops.ChannelScale):
            kernel, inputs = node.op.kernel, self.found[node.input]
            step = np.abs(kernel).max() / 127
            if not node.op.as_conv or node.op.channels < _WIDE or not step:
                continue
            rounded, (low, high) = np.round(kernel / step) * step, self.found[node.output].extremes
            worst = (np.abs(rounded - kernel) * np.maximum(-inputs.lows, inputs.highs)).max()
            if worst <= _SHARING_STEPS * (high - low) / 255:
                node.op = node.op.replace(kernel=rounded)
                names.append(node.name)
        self._least_error = self._error() if names else self._least_error
        return {"share scales": names} if names else {}

    def correct_biases(self) -> list[str]:
        """Moves each kernel's mean output back to the float one, from the input on."""
        means = self._at_kernels(lambda node, x: node.op.apply(x, node.op.kernel))
        simulation = Simulation(self._graph, self._grids())

        def step(node: Node, inputs: list[Any]) -> Any:
            if node in means:
                got = _channel_means(node.op.apply(inputs[0], simulation.rounded_op(node).kernel))
                node.op = node.op.replace(bias=node.op.bias + (means[node] - got))
            return simulation.step(node, inputs)

        simulation.run(self._fitting, step)
        return [node.name for node in means]

    def _at_kernels(self, compute: Callable[[Node, tf.Tensor], tf.Tensor]) -> dict[Node, Any]:
        """Returns the channel means of what `compute` makes of each kernel's float input."""
        means = {}

        def step(node: Node, inputs: list[Any]) -> Any:
            if isinstance(node.op, ops.Linear):
                means[node] = _channel_means(compute(node, inputs[0]))
            return node.op(*inputs)

        self._graph.run(self._fitting, step)
        return means

    def _grids(self) -> dict[Tensor, QuantParams]:
        return calibration.choose_params(self._groups, self.found, 8)

    def _error(self) -> float:
        """Returns the outputs' noise, each as a share of its signal."""
        got = Simulation(self._graph, self._grids()).run(self._held_out)
        pairs = [
            [np.asarray(y, np.float64) for y in pair]
            for pair in zip(got, self._wanted, strict=True)
        ]
        return sum(np.square(a - b).sum() / (np.square(b).sum() or 1) for a, b in pairs)


def _channel_means(x: tf.Tensor) -> np.ndarray:
    return np.asarray(tf.reduce_mean(tf.reshape(x, [-1, x.shape[-1]]), 0))
