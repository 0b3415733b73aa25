"""Gives a graph its quantization parameters from samples, and lowers the error without training."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lingvo_lite import ops
from lingvo_lite.exporting.options import Options
from lingvo_lite.exporting.probe import Probe
from lingvo_lite.graph.ir import Graph, Tensor
from lingvo_lite.graph.rewrites import Changes
from lingvo_lite.interface import Batch
from lingvo_lite.quant import bias_correction, calibration, equalization
from lingvo_lite.quant.placement import Group

EQUALIZED = "equalize channels"
_WIDE = 128
_SHARING_STEPS = 3
_MOST_STREAMED_STEPS = 4096


def calibrate(
    graph: Graph, groups: Sequence[Group], batches: Sequence[Batch], options: Options
) -> Changes:
    """Gives parameters to each tensor of `groups` that has none. Returns the refinements kept."""
    in_float = Options("float32", options.batch_size)
    tensors = [tensor for tensor in graph.tensors() if tensor.is_float]
    found = calibration.observe(Probe(graph, tensors, in_float).values(batches))
    changes: Changes = {}
    if options.bits == 8 and not graph.is_quantized:
        refinement = _Refinement(graph, groups, found, batches[-32:], in_float)
        changes |= refinement.attempt(EQUALIZED, equalization.equalize)
        changes |= refinement.share_scales()
        changes |= refinement.attempt("correct biases", bias_correction.correct_biases)
        found = refinement.found
    _assign(calibration.choose_params(groups, found, options.bits or 8))
    return changes


def calibrate_stream(
    graph: Graph, groups: Sequence[Group], clips: Sequence[Batch], options: Options
) -> None:
    """Like `calibrate`, for the tensors that only the graph of a streaming step has."""
    frames, count = options.stream_frames or 1, len(clips[0])
    states = graph.inputs[count:]
    observed = [tensor for group in groups for tensor in group.observed]
    next_states = graph.outputs[len(graph.outputs) - len(states) :]
    probe = Probe(graph, observed + next_states, Options("float32", options.batch_size))
    steps = sum(clip[0].shape[1] // frames for clip in clips)

    def values() -> Iterator[tuple[Tensor, np.ndarray]]:
        for clip in clips[:: 1 + steps // _MOST_STREAMED_STEPS]:
            state = [np.zeros([size or 1 for size in t.shape], t.dtype) for t in states]
            for start in range(0, clip[0].shape[1], frames):
                new = [x.take(range(start, start + frames), 1, mode="wrap") for x in clip]
                results = probe(new + state)
                state = results[len(observed) :]
                yield from zip(observed, results, strict=False)

    _assign(calibration.choose_params(groups, calibration.observe(values()), options.bits or 8))


def _assign(chosen: dict[Tensor, calibration.QuantParams]) -> None:
    for tensor, quant in chosen.items():
        tensor.quant = tensor.quant or quant


class _Refinement:
    """Tries each refinement, and keeps it if it lowers the error of the outputs."""

    def __init__(
        self,
        graph: Graph,
        groups: Sequence[Group],
        found: dict[Tensor, calibration.Statistics],
        batches: Sequence[Batch],
        in_float: Options,
    ) -> None:
        self._graph, self._groups, self.found, self._batches = graph, groups, found, batches
        self._options = dataclasses.replace(in_float, precision="int8")
        self._wanted = self._outputs(graph, in_float)
        self._least_error = self._error()

    def attempt(
        self, title: str, refine: Callable[[Graph, dict[Tensor, calibration.Statistics]], list[str]]
    ) -> Changes:
        old_ops, old_found = {node: node.op for node in self._graph.nodes()}, dict(self.found)
        names = refine(self._graph, self.found)
        if names and (error := self._error()) < self._least_error:
            self._least_error = error
            return {title: names}
        self.found = old_found
        for node, op in old_ops.items():
            node.op = op
        return {}

    def share_scales(self) -> Changes:
        """Gives the factors of a wide lone batch norm one scale, which saves 16 bytes a channel."""
        names = []
        for node in self._graph.each(ops.ChannelScale):
            kernel, inputs = node.op.kernel, self.found[node.input]
            step = np.abs(kernel).max() / 127
            if not node.rule or node.op.channels < _WIDE or not step:
                continue
            rounded, (low, high) = np.round(kernel / step) * step, self.found[node.output].extremes
            worst = (np.abs(rounded - kernel) * np.maximum(-inputs.lows, inputs.highs)).max()
            if worst <= _SHARING_STEPS * (high - low) / 255:
                node.op = node.op.replace(kernel=rounded)
                names.append(node.name)
        self._least_error = self._error() if names else self._least_error
        return {"share scales": names} if names else {}

    def _outputs(self, graph: Graph, options: Options) -> list[np.ndarray]:
        probe = Probe(graph, graph.outputs, options)
        results = zip(*map(probe, self._batches), strict=True)
        return [np.concatenate([y.ravel() for y in parts]).astype(np.float64) for parts in results]

    def _error(self) -> float:
        """Returns the outputs' noise, each as a share of its signal."""
        trial, twins = self._graph.copy()
        chosen = calibration.choose_params(self._groups, self.found, 8)
        _assign({twins[tensor]: quant for tensor, quant in chosen.items()})
        pairs = zip(self._outputs(trial, self._options), self._wanted, strict=True)
        return float(sum(np.square(a - b).sum() / (np.square(b).sum() or 1) for a, b in pairs))
