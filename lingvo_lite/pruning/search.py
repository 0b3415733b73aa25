"""Follows the planner's steps to the first widths whose file keeps the budget."""

import bisect
import math

from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.evaluate import in_float
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.tracing import tracer
from lingvo_lite.compiler.tracing.inference import for_inference
from lingvo_lite.ir.graph import Graph
from lingvo_lite.ops.opaque import Opaque
from lingvo_lite.pruning import importance, refitting, ties
from lingvo_lite.pruning.budget import Budget, Cost
from lingvo_lite.pruning.widths import Planner, Widths
from lingvo_lite.qat.trainable import float_model

_SAMPLES_FOR_A_TRIAL = 4
_FEWEST_FITTED = 8
_MOST_VALUES_OF_A_TENSOR = 1 << 26
"""Over all samples that refit the kernels. A few tensors are in memory at a time."""


class Search:
    """`samples` calibrate the file that is measured, and `fitting` ranks and refits channels."""

    def __init__(self, graph: Graph, budget: Budget, samples: Samples, fitting: Samples) -> None:
        self._graph, self._budget, self._samples = graph, budget, samples
        self._few = samples.thinned(_SAMPLES_FOR_A_TRIAL)
        values = in_float.values(graph, samples.batches(rows=1)[0])
        shapes = {tensor: tuple(value.shape) for tensor, value in values.items()}
        largest = max(math.prod(shape[1:]) for shape in shapes.values())
        count = max(_FEWEST_FITTED, _MOST_VALUES_OF_A_TENSOR // largest)
        self._batches = fitting.thinned(count).batches()
        self._groups = ties.find_groups(graph)
        self._rankings = importance.rank_channels(graph, self._groups, self._batches)
        self._planner = Planner(graph, shapes, self._groups, self._rankings)

    def run(self) -> tuple[Graph, Cost]:
        """Returns the narrow graph and its cost."""
        budget, planner = self._budget, self._planner
        widths = planner.widest
        for resource in budget.limits:
            widths = self._first_to_fit([widths, *planner.steps(widths, resource)], resource)
        # Refitted weights and other ranges can change the size of the C a little.
        while True:
            narrow = refitting.narrowed(self._graph, self._kept(widths), self._batches)
            cost = exact_cost(narrow, budget, self._samples)
            if not (exceeded := budget.exceeded(cost)):
                return narrow, cost
            if max(widths, default=1) == 1:
                raise UserError(budget.refusal(narrow.name, cost))
            widths = next(planner.steps(widths, exceeded[0]))

    def _kept(self, widths: Widths) -> ties.Kept:
        removed = [ranking.order[n:] for ranking, n in zip(self._rankings, widths, strict=True)]
        return ties.kept_channels(self._groups, removed)

    def _first_to_fit(self, path: list[Widths], resource: str) -> Widths:
        """Returns the last widths of `path` if none fit."""

        def fits(widths: Widths) -> bool:
            trial = for_inference(refitting.narrowed(self._graph, self._kept(widths)))
            return resource not in self._budget.exceeded(
                self._budget.measure(trial, self._few, is_rough=True)
            )

        if len(path) == 1 or fits(path[0]):
            return path[0]
        return path[bisect.bisect_left(path, True, 1, len(path) - 1, key=fits)]


def exact_cost(graph: Graph, budget: Budget, samples: Samples) -> Cost:
    """Returns what the export of the model that is made of `graph` will cost."""
    plain = for_inference(graph)
    if any(plain.each(Opaque)):  # An export may open a layer that training had to keep whole.
        plain = tracer.trace(float_model(graph), is_streamed=bool(budget.stream_frames))
    return budget.measure(plain, samples)
