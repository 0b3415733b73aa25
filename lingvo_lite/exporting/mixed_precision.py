"""Finds the fewest layers that need more precision for a file to reach `min_snr_db`.

Every plan is judged by writing its file and running that.
"""

import bisect
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from lingvo_lite import ops
from lingvo_lite.exporting.options import Options
from lingvo_lite.exporting.probe import Probe
from lingvo_lite.graph.ir import Graph, Node
from lingvo_lite.graph.samples import Samples
from lingvo_lite.interface import Batch
from lingvo_lite.naming import whole_layer
from lingvo_lite.quant import calibration, weights
from lingvo_lite.quant.layerwise_rounding import spread
from lingvo_lite.quant.widths import Plan, Widths, strip
from lingvo_lite.report import progress
from lingvo_lite.report.grading import Grade, grade

_MACS_A_TRIAL = 4_000_000_000
_FEWEST_EXAMPLES, _MOST_EXAMPLES = 6, 256
_RANKING_SHARE = 4
_OPEN_SIZE = 32
# LiteRT's 16x8 kernels are many times slower than its float ones, which shows above this size.
_MOST_16X8_MACS = 1_000_000
# A goal right at the best possible figure would keep every layer, for a gain nobody could measure.
_SLACK_DB = 0.3
_WIDEST_MARGIN_DB = 16


def reach(graph: Graph, samples: Samples, options: Options) -> Plan:
    """Changes a calibrated graph so that it reaches `options.min_snr_db`. Returns what it took.

    Raises:
        ValueError: If even a file with every layer in float falls short.
    """
    return _Search(graph, samples, options).run()


class Shortfall(ValueError):
    """A file misses `min_snr_db` in its check. With `retry`, another attempt may reach it."""

    def __init__(self, message: str, retry: Options | None = None) -> None:
        super().__init__(message)
        self.retry = retry


def require_reached(grades: Mapping[str, Grade], options: Options, is_searched: bool) -> None:
    """Raises a Shortfall if an output of the final file is below `options.min_snr_db`."""
    least, name = options.min_snr_db, min(grades, key=lambda name: grades[name].weakest_db)
    if least is None or (figure := grades[name].weakest_db) >= least:
        return
    retry = None
    if not is_searched:
        remedy = (
            "Layers are chosen only for 'int8' and 'int16x8' files of models that were trained in "
            "float. Choose a higher precision, or lower min_snr_db."
        )
    elif math.isfinite(options.margin_db):
        margin = 2 * options.margin_db + least - figure
        margin = margin if margin < _WIDEST_MARGIN_DB else math.inf
        remedy, retry = "", dataclasses.replace(options, margin_db=margin)
    else:
        remedy = "That is with every layer in float, because {}. {}".format(*_limit(options))
    raise Shortfall(
        f"Output {name!r} of the {options.precision} file has {figure:.1f} dB in its check, below "
        f"min_snr_db={least:g}. No file was written. {remedy}",
        retry,
    )


def _limit(options: Options) -> tuple[str, str]:
    """Returns what limits a file whose layers are all in float, and the way out."""
    if options.float_io:
        return "float32 itself rounds that much", "Lower min_snr_db."
    cause = f"the file's inputs and outputs are int{options.bits}"
    return cause, "Pass float_io=True, or lower min_snr_db."


class _Search:
    def __init__(self, graph: Graph, samples: Samples, options: Options) -> None:
        self._graph, self._options = graph, options
        self._batches = samples.batches(options.input_shapes(graph))
        self._judged = _affordable(self._batches, len(samples), _macs(graph.nodes()))
        self._in_float = options.in_float()

    def run(self) -> Plan:
        graph, options = self._graph, self._options
        least = options.min_snr_db or 0
        self._goal = least + options.margin_db
        exact = graph.copy()[0]
        strip(exact)
        self._wanted = _outputs(exact, self._in_float, self._judged)
        if min(self._grades(_outputs(graph, options, self._judged))) >= self._goal:
            return {}
        self._widths = Widths(graph, options.bits or 8, options.float_io)
        tensors = [tensor for tensor in graph.tensors() if tensor.is_float]
        found = calibration.observe(Probe(graph, tensors, self._in_float).values(self._batches))
        self._extremes = {tensor: found[tensor].extremes for tensor in tensors}
        plan = _in_float(self._widths.layers)
        best = self._require_reachable(plan, least)
        if math.isfinite(options.margin_db):
            self._goal = max(least, min(self._goal, best - _SLACK_DB))
            plan = self._cheapen(self._fewest_in_float())
        self._widths.settle(plan, self._extremes)
        return plan

    def _require_reachable(self, plan: Plan, least: float) -> float:
        """Returns the figure of `plan`, which is the best that there is."""
        figures = self._figures(plan)
        if (best := min(figures)) >= least:
            return best
        name = self._graph.output_interface.names[figures.index(best)]
        cause, remedy = _limit(self._options)
        raise ValueError(
            f"min_snr_db={least:g} cannot be reached. With every layer in float, output {name!r} "
            f"has {best:.1f} dB, because {cause}. No file was written. {remedy}"
        )

    def _fewest_in_float(self) -> list[str]:
        """Returns layers that suffice and of which none can be spared, the most sensitive first."""
        layers, alone = list(self._widths.layers), {}
        # A layer is ranked by what it costs when it alone is quantized. The other way round, the
        # noise of the worst layer would hide all the others.
        float_io = dataclasses.replace(self._options, float_io=True)
        for layer in progress.track(layers, "Ranking layers"):
            plan = _in_float(other for other in layers if other != layer)
            alone[layer] = min(self._figures(plan, float_io, _RANKING_SHARE))
        layers.sort(key=alone.__getitem__)
        count = bisect.bisect_left(
            range(len(layers)), True, key=lambda count: self._suffices(_in_float(layers[:count]))
        )
        kept = layers[:count]
        # A concatenation of float layers is in float too, and may be the only one that has to be.
        trial = self._widths.trial(_in_float(kept), self._extremes)
        joints = [n for n in trial.nodes() if n.shared_inputs[1:] and not n.output.quant]
        joining = sorted({whole_layer(node.name) for node in joints}.intersection(layers))
        # One that falls well short even alone cannot be spared, so it needs no trial.
        doubtful = [layer for layer in kept if alone[layer] > self._goal - 3]
        kept += joining
        for layer in progress.track(doubtful[::-1] + joining, "Sparing layers"):
            rest = [other for other in kept if other != layer]
            kept = rest if self._suffices(_in_float(rest)) else kept
        return kept

    def _cheapen(self, kept: list[str]) -> Plan:
        """Gives as many of the kept layers as possible int8 weights again."""
        plan, cheaper = _in_float(kept), self._cheaper(kept)
        if cheaper and self._suffices({**plan, **cheaper}):
            return {**plan, **cheaper}
        for layer in progress.track(
            list(cheaper)[::-1] if len(cheaper) > 1 else [], "Saving bytes"
        ):
            trial = {**plan, layer: cheaper[layer]}
            plan = trial if self._suffices(trial) else plan
        return plan

    def _cheaper(self, kept: list[str]) -> Plan:
        """Returns the precision below float that each layer could have, if there is one."""
        nodes, target = self._widths.layers, self._options.target

        def those(holds: Callable[[Node], object]) -> list[str]:
            return [layer for layer in kept if any(map(holds, nodes[layer]))]

        if self._options.bits == 16:
            return {}
        if target == "litert" and sum(_macs(nodes[layer]) for layer in kept) > _MOST_16X8_MACS:
            return dict.fromkeys(those(weights.is_worth_dynamic), "dynamic")
        return dict.fromkeys(those(lambda n: n.rule and n.rule.runs("int16", target)), "int16x8")

    def _suffices(self, plan: Plan) -> bool:
        return min(self._figures(plan)) >= self._goal

    def _figures(self, plan: Plan, options: Options | None = None, every: int = 1) -> list[float]:
        """Returns the figure of each output in the file for `plan`."""
        trial = self._widths.trial(plan, self._extremes)
        return self._grades(_outputs(trial, options or self._options, self._judged[::every]), every)

    def _grades(self, results: list[Batch], every: int = 1) -> list[float]:
        pairs = zip(_joined(results), _joined(self._wanted[::every]), strict=True)
        return [grade(got, want).weakest_db for got, want in pairs]


def _in_float(layers: Iterable[str]) -> Plan:
    return dict.fromkeys(layers, "float32")


def _affordable(batches: list[Batch], examples: int, macs: int) -> list[Batch]:
    """Returns batches from all over, as many as a trial has time for."""
    wanted = min(max(_MACS_A_TRIAL // (macs + 1), _FEWEST_EXAMPLES), _MOST_EXAMPLES, examples)
    return spread(batches, math.ceil(len(batches) * wanted / examples))


def _outputs(graph: Graph, options: Options, batches: Sequence[Batch]) -> list[Batch]:
    return list(map(Probe(graph, graph.outputs, options), batches))


def _joined(results: list[Batch]) -> Batch:
    """Returns each output over all batches. Sequences of several lengths become their frames."""
    joined = []
    for parts in zip(*results, strict=True):
        arrays = [np.atleast_1d(y) for y in parts]
        if len({y.shape[1:] for y in arrays}) > 1:
            channels = {y.shape[-1] for y in arrays}
            arrays = [y.reshape(-1, y.shape[-1] if len(channels) == 1 else 1) for y in arrays]
        joined.append(np.concatenate(arrays))
    return joined


def _macs(nodes: Iterable[Node]) -> int:
    """Returns about how many multiply-accumulates the kernels take for one example."""
    return sum(
        node.op.kernel.size * math.prod(size or _OPEN_SIZE for size in node.output.shape[1:-1])
        for node in nodes
        if isinstance(node.op, ops.Linear)
    )
