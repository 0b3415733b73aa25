"""Gives the kernels of a calibrated graph 4 bits, except where that costs most and saves least."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common import progress
from lingvo_lite.common.names import unexpanded, whole_layer
from lingvo_lite.common.nests import Batch
from lingvo_lite.compiler.calibrate.gptq_layers import (
    KernelNode,
    round_each_alone,
    round_in_turn,
    spread,
    weights_key,
)
from lingvo_lite.compiler.calibrate.precision_plans import strip
from lingvo_lite.compiler.calibrate.trial_file import Probe
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.legalize.composites import can_unroll
from lingvo_lite.compiler.legalize.insert_quantize import runs_in_integers
from lingvo_lite.compiler.legalize.micro import breaks_a_port
from lingvo_lite.compiler.placement.weight_bits import bits_of, can_be_int4
from lingvo_lite.compiler.recipe import Options
from lingvo_lite.compiler.rewrites import Changes
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ops.opaque import Opaque

_KEPT_SHARE = 0.2
"""At most this share of the weights stays at 8 bits, when the export chooses the layers."""
_VALUES_A_TRIAL = 6 * 224 * 224 * 3
_MOST_BATCHES_A_TRIAL = 64
_SQUASHING = ("SOFTMAX", "LOGISTIC")


class FourBits:
    """Notes the kernels that `options.weight_bits` names in a newly traced graph.

    Their ops say 4 bits through the rewrites, so that none is merged with a kernel of 8.
    """

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph, self._options = graph, options
        named = [node for node in graph.nodes() if bits_of(node, options.weight_bits) == 4]
        self._unknown_layers = {
            unexpanded(node.name) for node in named if isinstance(node.op, Opaque)
        }
        for node in filter(can_be_int4, named):
            node.op = node.op.replace(weight_bits=4)
        self._named: list[KernelNode] = []

    def set_aside(self) -> None:
        """Puts every kernel back to 8 bits, at which calibration chooses its refinements."""
        for node in self._graph.each(ops.Conv, ops.Dense):
            is_named = node.op.weight_bits == 4 or unexpanded(node.name) in self._unknown_layers
            if is_named or self._options.weight_bits == 4:
                self._named.append(node)
            node.op = node.op.replace(weight_bits=8)

    def round(self, samples: Samples) -> Changes:
        """Gives the kernels their width and their `integer_weights`."""
        graph, options = self._graph, self._options
        narrow = [node for node in self._named if _saves_bytes(node, options.target)]
        if not narrow:
            return {}
        # Wider convolutions are fitted too, since they can take back some of the errors before.
        others = [node for node in graph.each(ops.Conv) if _is_roundable(node, options.target)]
        batches = samples.batches(options.input_shapes(graph))
        if options.weight_bits == 4 and len(narrow) > 1:
            narrow = _least_harmful(graph, narrow, batches, options)
        bits = dict.fromkeys(others, 8) | dict.fromkeys(narrow, 4)
        rounded = round_in_turn(graph, bits, batches)
        for node, op in rounded.items():
            node.op = node.op.replace(weight_bits=bits[node])
            node.integer_weights = op.kernel, op.bias
        return {"compensate rounding": [node.name for node in rounded]}


def stored_bits(graph: Graph) -> dict[str, int]:
    """Returns the width of each layer's integer kernels, in the graph of a file."""
    found: dict[str, int] = {}
    for node in graph.each(ops.Linear):
        if node.weight_scales is not None and node.op.kernel.size > node.op.channels:
            layer = whole_layer(node.name)
            found[layer] = min(found.get(layer, 8), node.op.weight_bits)
    return found


def _is_roundable(node: KernelNode, target: str) -> bool:
    """A channel with a single weight is exact at any width."""
    return runs_in_integers(node, target) and node.op.kernel.size > node.op.channels


def _saves_bytes(node: KernelNode, target: str) -> bool:
    """A depthwise kernel that breaks a port of Micro at 4 bits would be stored in 8 anyway."""
    narrowed = dataclasses.replace(node, op=node.op.replace(weight_bits=4))
    if target == "micro" and node.op.builtin == "DEPTHWISE_CONV_2D" and breaks_a_port(narrowed):
        return False
    return can_be_int4(node) and _is_roundable(node, target)


class _Harm:
    """Measures the noise that some rounded kernels add to the outputs of a graph in float."""

    def __init__(self, graph: Graph, batches: Sequence[Batch], options: Options) -> None:
        self._graph, self._options = graph, options.in_float()
        self._batches = batches
        self._wanted = self._outputs({})

    def __call__(self, rounded: Mapping[KernelNode, ops.Linear]) -> float:
        pairs = zip(self._outputs(rounded), self._wanted, strict=True)
        return sum(np.square(got - want).mean() / (want.var() or 1) for got, want in pairs)

    def _outputs(self, rounded: Mapping[KernelNode, ops.Linear]) -> list[np.ndarray]:
        trial, twins = self._graph.copy()
        for node, op in rounded.items():
            if twin := twins[node.output].producer:
                twin.op = op
        strip(trial)
        trial.outputs = list(dict.fromkeys(map(_scores_behind, trial.outputs)))
        has_a_file = all(map(can_unroll, trial.nodes()))
        run = Probe(trial, trial.outputs, self._options) if has_a_file else trial.run
        runs = zip(*map(run, self._batches), strict=True)
        return [np.concatenate(parts, None, dtype=float) for parts in runs]


def _scores_behind(tensor: Tensor) -> Tensor:
    """Probabilities and indices hardly move on a few clear examples, but their scores do."""
    node: Node | None = tensor.producer
    if node and node.inputs and (not tensor.is_float or node.op.builtin in _SQUASHING):
        return _scores_behind(node.input)
    return tensor


def _least_harmful(
    graph: Graph, kernels: Sequence[KernelNode], batches: Sequence[Batch], options: Options
) -> list[KernelNode]:
    """Returns the kernels that get 4 bits. The calls of one layer are judged together."""
    # A wide kernel's errors cancel on the few examples that it was fitted to, so others judge it.
    most = min(_VALUES_A_TRIAL // batches[0][0].size, _MOST_BATCHES_A_TRIAL, len(batches) // 4)
    judging = spread(batches, most)
    fitting = [batch for batch in batches if not any(batch is other for other in judging)]
    trials = round_each_alone(graph, dict.fromkeys(kernels, 4), fitting or batches)
    harm = _Harm(graph, judging, options)
    tied: dict[bytes, dict[KernelNode, ops.Linear]] = collections.defaultdict(dict)
    for node, op in trials.items():
        tied[weights_key(node.op)][node] = op
    layers = list(tied.values())
    harms = [harm(layer) for layer in progress.track(layers, "Ranking kernels")]
    kept = worth_keeping(harms, [next(iter(layer)).op.kernel.size for layer in layers])
    return [node for index, layer in enumerate(layers) if index not in kept for node in layer]


def worth_keeping(harms: Sequence[float], sizes: Sequence[int]) -> Collection[int]:
    """Returns which kernels stay at 8 bits, given the noise that each adds at 4, and its size.

    They are taken by falling noise for each weight, while they are worse in that than the others.
    """
    kept, room = set(), _KEPT_SHARE * sum(sizes)
    harm_left, size_left = sum(harms), sum(sizes)
    for index in np.argsort(-np.divide(harms, sizes)):
        harm, size = harms[index], sizes[index]
        if size <= room and harm * size_left > harm_left * size:
            kept.add(int(index))
            room, harm_left, size_left = room - size, harm_left - harm, size_left - size
    return kept
