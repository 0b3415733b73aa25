"""Lowers the error of a `dynamic` file, whose kernels round their inputs while it runs."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from lingvo_lite import ops
from lingvo_lite.compiler.calibrate import smoothing
from lingvo_lite.compiler.calibrate.gptq_layers import KernelNode, round_in_turn
from lingvo_lite.compiler.calibrate.mixed_precision import count_macs
from lingvo_lite.compiler.calibrate.trial_file import TrialFile
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.legalize.round_weights import is_worth_dynamic, rounded_for_floats
from lingvo_lite.compiler.recipe import Recipe
from lingvo_lite.ir.graph import Graph, Node
from lingvo_lite.ir.quant_params import RoundedKernel
from lingvo_lite.metrics.grading import Grade, grade

Edit = Callable[[Graph, Sequence[Node]], None]
Edits = dict[tuple[Node, ...], Edit]
"""Each edit gets a graph and these nodes, or else a copy of the graph and their twins."""

_FEWEST_SAMPLES = 6
_MOST_VALIDATED = 32
# A float kernel takes about three times as long as an integer one.
_SHARE_OF_FLOAT_MACS = 0.1
_NARROW_BLOCK, _WIDE_BLOCK = 32, 128
# A step must win by more if it makes the file slower.
_LEAST_GAIN_DB, _LEAST_GAIN_FOR_TIME_DB = 0.1, 0.3


def is_refined_dynamic(samples: Samples, recipe: Recipe) -> bool:
    return recipe.precision == "dynamic" and recipe.refines and len(samples) >= _FEWEST_SAMPLES


class DynamicKernels:
    """Its methods are passes. Each keeps its change only if that wins on samples set aside."""

    def __init__(self, samples: Samples, recipe: Recipe) -> None:
        self._recipe = recipe
        self._fitting, self._validation = samples.split(1 / 4, _MOST_VALIDATED)
        self._wanted: list[np.ndarray] = []
        self._figure_db: float | None = None

    def smooth_inputs(self, graph: Graph) -> list[str]:
        found = smoothing.fit(graph, _dense_readers(graph), self._fitting, self._recipe)
        edits: Edits = {readers: one.apply for readers, one in found.items()}
        return self._keep_if_better(graph, edits, _LEAST_GAIN_DB)

    def leave_first_inputs_unrounded(self, graph: Graph) -> list[str]:
        """A convolution has one scale for a whole picture, and early errors spread furthest."""
        kernels, first = _kernels(graph), []
        room = _SHARE_OF_FLOAT_MACS * count_macs(kernels)
        for node in kernels:
            if not isinstance(node.op, ops.Conv) or (room := room - count_macs([node])) < 0:
                break
            first.append(node)
        edits: Edits = {(node,): _giving(rounded_for_floats(node.op), True) for node in first}
        return self._keep_if_better(graph, edits, _LEAST_GAIN_FOR_TIME_DB)

    def rotate_inputs(self, graph: Graph) -> list[str]:
        """Wide blocks cost up to half as much time again, so only a missed goal brings them in."""
        goal, groups, kernels = self._recipe.goal, _dense_readers(graph), _kernels(graph)
        is_missed = goal and groups and self._measure(graph).weakest_db < goal.least_db
        widest = _WIDE_BLOCK if is_missed else _NARROW_BLOCK
        sizes = {x: size for x in groups if (size := smoothing.block_size(x, widest))}
        work = count_macs(node for node in kernels if _is_unrounded(node))
        for x, size in sizes.items():
            work += count_macs(groups[x][:1]) * size // groups[x][0].op.channels
        if not is_missed and work > _SHARE_OF_FLOAT_MACS * count_macs(kernels):
            return []
        edits: Edits = {groups[x]: partial(smoothing.rotate, size=n) for x, n in sizes.items()}
        return self._keep_if_better(graph, edits, _LEAST_GAIN_FOR_TIME_DB)

    def compensate_rounding(self, graph: Graph) -> list[str]:
        kernels = _kernels(graph)
        batches = self._fitting.batches(self._recipe.input_shapes(graph))
        bits = {node: rounded_for_floats(node.op).quant.bits for node in kernels}
        fitted = round_in_turn(graph, bits, batches) if kernels else {}
        edits: Edits = {(node,): _giving(fitted[node], _is_unrounded(node)) for node in fitted}
        return self._keep_if_better(graph, edits, _LEAST_GAIN_DB)

    def _keep_if_better(self, graph: Graph, edits: Edits, gain_db: float) -> list[str]:
        if not edits:
            return []
        if self._figure_db is None:
            self._figure_db = self._measure(graph).snr_db
        trial, twins = graph.copy_with_twins()
        for nodes, edit in edits.items():
            edit(trial, [twin for node in nodes if (twin := twins[node.output].producer)])
        if (figure := self._measure(trial).snr_db) <= self._figure_db + gain_db:
            return []
        self._figure_db = figure
        for nodes, edit in edits.items():
            edit(graph, nodes)
        return [node.name for nodes in edits for node in nodes]

    def _measure(self, graph: Graph) -> Grade:
        """Returns the grade of the file's worst output."""
        batches = self._validation.batches(self._recipe.input_shapes(graph))

        def outputs(recipe: Recipe) -> list[np.ndarray]:
            runs = map(TrialFile(graph, graph.outputs, recipe), batches)
            return [_as_rows(parts) for parts in zip(*runs, strict=True)]

        self._wanted = self._wanted or outputs(self._recipe.in_float())
        pairs = zip(outputs(self._recipe), self._wanted, strict=True)
        return min((grade(got, want) for got, want in pairs), key=lambda found: found.snr_db)


def _as_rows(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Batches may differ in length, so only the channels keep an axis of their own."""
    sizes = {y.shape[-1:] for y in parts}
    channels = sizes.pop() if len(sizes) == 1 else ()
    return np.concatenate([y.reshape(-1, *channels) for y in parts])


def _kernels(graph: Graph) -> list[KernelNode]:
    """Leaves out a kernel that is also a lookup table, so that the two are stored as one."""
    tables = [value for x in graph.tensors() if (value := x.value) is not None]
    return [
        node
        for node in graph.each(ops.Conv, ops.Dense)
        if is_worth_dynamic(node) and not node.stays_float
        if not any(np.array_equal(node.op.kernel.T, table) for table in tables)
    ]


def _dense_readers(graph: Graph) -> smoothing.Groups:
    return smoothing.by_input(_kernels(graph))


def _is_unrounded(node: KernelNode) -> bool:
    return bool(node.op.rounded and node.op.rounded.is_dequantized)


def _giving(rounded: RoundedKernel, is_dequantized: bool) -> Edit:
    def edit(_: Graph, nodes: Sequence[Node]) -> None:
        (node,) = nodes
        node.op = node.op.replace(
            rounded=dataclasses.replace(rounded, is_dequantized=is_dequantized)
        )

    return edit
