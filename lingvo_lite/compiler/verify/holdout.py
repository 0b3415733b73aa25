"""Decides which samples calibrate a file, and which ones judge it."""

import dataclasses

from lingvo_lite.compiler.calibrate.dynamic import is_refined_dynamic
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.recipe import Recipe
from lingvo_lite.compiler.verify.outputs import CHECKED_EXAMPLES
from lingvo_lite.ir.graph import Graph

_SHARE = 0.25
_ENOUGH_TO_JUDGE = 8
_MOST_JUDGED = 64
_JUDGED_VALUES = 16 * 224 * 224 * 3


@dataclasses.dataclass(frozen=True)
class Holdout:
    """The samples of an export, in two parts. Both are all samples if none are set aside."""

    calibrating: Samples
    judging: Samples
    most_judged: int
    is_calibrated: bool

    @classmethod
    def of(cls, samples: Samples, graph: Graph, recipe: Recipe, target: str) -> "Holdout":
        """Splits `samples` if the file of the traced `graph` takes its ranges from them."""
        if not samples:
            return cls(samples, samples, CHECKED_EXAMPLES, False)
        first = samples.batches(rows=1)[0][0]
        values = first[:1].size if first.ndim else 1
        is_slow = recipe.stream_frames or target == "micro"
        most = CHECKED_EXAMPLES if is_slow or not recipe.bits else _MOST_JUDGED
        most = min(most, max(_ENOUGH_TO_JUDGE, _JUDGED_VALUES // values))
        is_calibrated = bool(recipe.bits) and not _has_its_ranges(graph, recipe)
        is_calibrated |= is_refined_dynamic(samples, recipe)
        # A handful of samples cannot spare any, and a verdict on one or two would be luck.
        if not is_calibrated or len(samples) < _ENOUGH_TO_JUDGE:
            return cls(samples, samples, most, is_calibrated)
        kept, aside = samples.split(_SHARE, most)
        return cls(kept, aside or kept, most, True)

    @property
    def is_unseen(self) -> bool:
        return self.judging is not self.calibrating

    def describe(self, count: int) -> str:
        """Says what the `count` examples of the check were."""
        text = f"{count} {'sample' if self.judging else 'random example'}{'s' * (count > 1)}"
        if self.is_unseen:
            return f"{text} set aside; {len(self.calibrating)} others calibrated it"
        return f"{text} that also calibrated it" if self.is_calibrated else text

    def warnings(self) -> list[str]:
        if not self.is_calibrated or (self.is_unseen and len(self.judging) >= _ENOUGH_TO_JUDGE):
            return []
        return [
            f"There are too few samples to judge the file: it was checked with "
            f"{self.describe(len(self.judging))}, so it may be much worse than the report says. "
            "Give at least 32 different `samples`, and better a few hundred."
        ]


def _has_its_ranges(graph: Graph, recipe: Recipe) -> bool:
    """Whether quantization-aware training has left nothing to calibrate."""
    is_trained = recipe.is_as_trained(graph) and not graph.hides_kernels
    return is_trained and any(tensor.quant for tensor in graph.tensors())
