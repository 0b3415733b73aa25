"""Gives a graph its quantization parameters from samples, and lowers the error without training."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common import progress
from lingvo_lite.common.nests import Batch
from lingvo_lite.compiler.calibrate import ranges
from lingvo_lite.compiler.calibrate.equalization import equalize
from lingvo_lite.compiler.calibrate.tap_rounding import refine_rounding
from lingvo_lite.compiler.calibrate.trial_file import Probe
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.evaluate.statistics import Statistics
from lingvo_lite.compiler.legalize.composites import can_unroll
from lingvo_lite.compiler.placement.scale_groups import Group
from lingvo_lite.compiler.recipe import Options
from lingvo_lite.compiler.rewrites import Changes
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.ir.quant_params import QuantParams

EQUALIZED = "equalize channels"
_VALUES_TO_VALIDATE_ON = 1 << 20
_WIDE = 128
_SHARING_STEPS = 3
_MOST_STREAMED_STEPS = 4096


def calibrate(graph: Graph, groups: Sequence[Group], samples: Samples, options: Options) -> Changes:
    """Gives parameters to each tensor of `groups` that has none. Returns the refinements kept.

    Some samples are first kept out of the ranges and the fits, to choose the refinements by. Those
    that are chosen are then fitted again, on all samples.
    """
    shapes = options.input_shapes(graph)
    recipe = _Recipe(equalizes=False, refines_rounding=not graph.is_quantized)
    if not all(map(can_unroll, graph.nodes())):  # No file can hold this stream's whole clips.
        trained = {node: node.op for node in graph.each(ops.Composite) if node.op.peaks}
        found = ranges.measure(graph, samples.batches())
        for node, op in trained.items():
            node.op = op
        return _finish(graph, groups, found, recipe, options)
    _observe_composites(graph, samples.batches(shapes), options)
    fitting, validation = (p.batches(shapes) for p in samples.split(1 / 4, _validated(graph)))
    tensors = [tensor for tensor in graph.tensors() if tensor.is_float]
    probe = Probe(graph, tensors, options.in_float())
    found = ranges.observe(probe.values(progress.track(fitting, "Calibrating")))
    wanted: dict[Tensor, list[np.ndarray]] = {tensor: [] for tensor in graph.outputs}

    def keeping_outputs() -> Iterator[tuple[Tensor, np.ndarray]]:
        for tensor, values in probe.values(validation):
            if tensor in wanted:
                wanted[tensor].append(values)
            yield tensor, values

    unseen = ranges.observe(keeping_outputs())
    if options.bits == 8 and not graph.is_quantized and validation:
        recipe = _Validation(graph, groups, found, validation, wanted, options).best_recipe()
    found |= {tensor: found[tensor] | statistics for tensor, statistics in unseen.items()}
    return _finish(graph, groups, found, recipe, options)


def _observe_composites(graph: Graph, batches: Sequence[Batch], options: Options) -> None:
    nodes = [node for node in graph.each(ops.Composite) if node.op.peaks is None]
    tensors = list(dict.fromkeys(tensor for node in nodes for tensor in node.inputs))
    if not nodes:
        return
    values = Probe(graph, tensors, options.in_float()).values(batches)
    while known := dict(itertools.islice(values, len(tensors))):
        for node in nodes:
            ranges.observe_inside(node, [known[tensor] for tensor in node.inputs])


def _finish(
    graph: Graph,
    groups: Sequence[Group],
    found: dict[Tensor, Statistics],
    recipe: "_Recipe",
    options: Options,
) -> Changes:
    changes = recipe.apply(graph, found, options)
    _assign(ranges.choose_params(groups, found, options.bits or 8))
    return changes


def _validated(graph: Graph) -> int:
    """Returns how many samples to validate on at most. A large input says more by itself."""
    size = sum(math.prod(n or 64 for n in tensor.shape[1:]) for tensor in graph.inputs)
    return max(8, min(128, _VALUES_TO_VALIDATE_ON // size))


def calibrate_stream(
    graph: Graph, groups: Sequence[Group], clips: Sequence[Batch], options: Options
) -> None:
    """Like `calibrate`, for the tensors that only the graph of a streaming step has."""
    frames, count = options.stream_frames or 1, len(clips[0])
    states = graph.inputs[count:]
    observed = [tensor for group in groups for tensor in group.observed]
    next_states = graph.outputs[len(graph.outputs) - len(states) :]
    probe = Probe(graph, observed + next_states, options.in_float())
    steps = sum(clip[0].shape[1] // frames for clip in clips)

    def values() -> Iterator[tuple[Tensor, np.ndarray]]:
        for clip in clips[:: 1 + steps // _MOST_STREAMED_STEPS]:
            state = [np.zeros([size or 1 for size in t.shape], t.dtype) for t in states]
            for start in range(0, clip[0].shape[1], frames):
                new = [x.take(range(start, start + frames), 1, mode="wrap") for x in clip]
                results = probe(new + state)
                state = results[len(observed) :]
                yield from zip(observed, results, strict=False)

    _assign(ranges.choose_params(groups, ranges.observe(values()), options.bits or 8))


def _assign(chosen: dict[Tensor, QuantParams]) -> None:
    for tensor, quant in chosen.items():
        tensor.quant = tensor.quant or quant


class _Recipe(NamedTuple):
    """Which refinements to apply."""

    equalizes: bool
    refines_rounding: bool

    def apply(self, graph: Graph, found: dict[Tensor, Statistics], options: Options) -> Changes:
        changes = {EQUALIZED: equalize(graph, found) if self.equalizes else []}
        if options.bits == 8 and not graph.is_quantized:
            changes["share scales"] = _share_scales(graph, found)
        if self.refines_rounding:
            changes["correct biases"] = refine_rounding(graph, found, options.target)
        return {title: names for title, names in changes.items() if names}


@dataclasses.dataclass
class _Validation:
    """Runs the file that a recipe gives, on samples that neither its ranges nor its fit saw."""

    graph: Graph
    groups: Sequence[Group]
    found: dict[Tensor, Statistics]
    batches: Sequence[Batch]
    wanted: dict[Tensor, list[np.ndarray]]
    options: Options

    def best_recipe(self) -> _Recipe:
        # On few samples the errors are noisy, so each recipe starts with a handicap. Equalizing
        # needs a clear lead, because it fails on rare inputs, which few samples do not include.
        # Refined rounding seldom harms.
        examples = sum(len(batch[0]) for batch in self.batches)
        handicaps_db = {
            _Recipe(equalizes=False, refines_rounding=True): 0.0,
            _Recipe(equalizes=False, refines_rounding=False): 0.5,
            _Recipe(equalizes=True, refines_rounding=True): max(1.0, 8 / math.sqrt(examples)),
        }
        errors = {
            recipe: self._error(recipe) * 10 ** (handicaps_db[recipe] / 10)
            for recipe in progress.track(list(handicaps_db), "Validating")
        }
        return min(errors, key=errors.__getitem__)

    def _error(self, recipe: _Recipe) -> float:
        """Returns the sum of the outputs' noise, each as a share of its signal."""
        trial, twins = self.graph.copy()
        found = {twins[tensor]: statistics for tensor, statistics in self.found.items()}
        changes = recipe.apply(trial, found, self.options)
        if recipe.equalizes and EQUALIZED not in changes:
            return math.inf
        by_original = {tensor: found[twins[tensor]] for tensor in self.found}
        chosen = ranges.choose_params(self.groups, by_original, 8)
        _assign({twins[tensor]: quant for tensor, quant in chosen.items()})
        outputs = [tensor for tensor in self.wanted if tensor.is_float]
        if not outputs:
            return 0.0
        options = Options("int8", self.options.batch_size, self.options.float_io)
        runs = map(Probe(trial, [twins[tensor] for tensor in outputs], options), self.batches)
        total = 0.0
        for tensor, parts in zip(outputs, zip(*runs, strict=True), strict=True):
            got, want = (
                np.concatenate(side, None, dtype=float) for side in (parts, self.wanted[tensor])
            )
            total += np.square(got - want).sum() / (np.square(want).sum() or 1)
        return total


def _share_scales(graph: Graph, found: dict[Tensor, Statistics]) -> list[str]:
    """Gives the factors of a wide lone batch norm one scale, which saves 16 bytes a channel."""
    names = []
    for node in graph.each(ops.ChannelScale):
        kernel, inputs = node.op.kernel, found[node.input]
        step = np.abs(kernel).max() / 127
        if not node.rule or node.op.channels < _WIDE or not step:
            continue
        rounded, (low, high) = np.round(kernel / step) * step, found[node.output].extremes
        worst = (np.abs(rounded - kernel) * np.maximum(-inputs.lows, inputs.highs)).max()
        if worst <= _SHARING_STEPS * (high - low) / 255:
            node.integer_weights = rounded, node.op.bias
            names.append(node.name)
    return names
