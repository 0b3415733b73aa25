"""Turns the grades of a file into a refusal, into warnings, or into nothing."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

from lingvo_lite import wording
from lingvo_lite.report.grading import Grade

TOLERANCES = {"float32": 1e-4, "float16": 1e-2}
_NO_SIGNAL_DB = 3
_POOR_DB = 20
_POOR_CLASSIFIER_DB = 15
_WEAK_DB = {"float32": 50, "float16": 20}
_WEAK_INTEGER_DB = 10
_HIGH_AGREEMENT = 0.85
_LOW_AGREEMENT = 0.8
_MANY_EXAMPLES = 16


def symptom(grade: Grade, count: int, precision: str = "int8") -> str | None:
    """Says what is wrong with an output that was graded on `count` examples, if anything is."""
    agreement = grade.agreement
    disagrees = f"picks the same class in only {agreement or 0:.0%} of the cases"
    if grade.holds_ids:
        return disagrees if agreement is not None and agreement < _HIGH_AGREEMENT else None
    is_float, weak_db = precision in TOLERANCES, _WEAK_DB.get(precision, _WEAK_INTEGER_DB)
    if is_float and not (grade.mean or grade.deviation):
        return None
    agrees = agreement is not None and agreement >= _HIGH_AGREEMENT
    has = f"has a signal-to-noise ratio of {grade.snr_db:.1f} dB"
    if grade.snr_db < (_POOR_CLASSIFIER_DB if agrees else _POOR_DB):
        return f"has a signal-to-noise ratio of only {grade.snr_db:.1f} dB"
    if grade.centered_db < weak_db:
        return f"{has}, but only {grade.centered_db:.1f} dB about its mean of {grade.mean:.4g}"
    if grade.channel_db < weak_db:
        return f"{has}, but only {grade.channel_db:.1f} dB in {_channels(grade.weak_channels)}"
    if grade.typical_example_db < weak_db:
        return f"{has}, but only {grade.typical_example_db:.1f} dB on a typical example"
    if grade.worst_example_db < (weak_db if is_float else _NO_SIGNAL_DB):
        return f"{has}, but only {grade.worst_example_db:.1f} dB on its worst example"
    if agreement is not None and agreement < _LOW_AGREEMENT and count >= _MANY_EXAMPLES:
        return f"{has}, but {disagrees}"
    return None


def _channels(indices: Sequence[int]) -> str:
    if len(indices) == 1:
        return f"channel {indices[0]}"
    if indices[-1] - indices[0] == len(indices) - 1:
        return f"channels {indices[0]} to {indices[-1]}"
    return f"channels {wording.first_few(map(str, indices), 6)}"


@dataclasses.dataclass(frozen=True)
class Judge:
    """Holds a file to the limits of its precision, or to the user's."""

    precision: str
    tolerance: float | None
    has_own_limit: bool
    """Whether the user has said what is good enough, which lifts the refusal for lost signal."""
    count: int
    """How many examples were graded."""

    def warnings(
        self, grades: Mapping[str, Grade], explain: Callable[[str], str], notes: Sequence[str]
    ) -> list[str]:
        """Returns a text for each poor output, with the cause that `explain` gives for its name.

        Raises:
            ValueError: If an output is above the limit or has no signal left. It repeats `notes`,
                the warnings so far, since those may hold the cause.
        """
        limit = TOLERANCES.get(self.precision) if self.tolerance is None else self.tolerance
        found = []
        for name, grade in grades.items():
            subject = f"Output {name!r} of the {self.precision} file"
            if limit is not None and grade.relative > limit:
                raise ValueError(
                    f"{subject} is off by {grade.relative:.3g} of its largest magnitude, and the "
                    f"limit is {limit:g}. No file was written. Check with real `samples`, or "
                    "pass a larger `tolerance` if this error is acceptable."
                )
            if wrong := symptom(grade, self.count, self.precision):
                found.append(f"{subject} {wrong}. {explain(name)}")
                self._require_signal(grade, [found[-1], *notes])
        return found

    def warnings_at_size(
        self, size: str, large: Mapping[str, Grade], usual: Mapping[str, Grade]
    ) -> list[str]:
        """Returns a text for each output that is much worse on an input of a large `size`."""
        found = []
        for name, grade in large.items():
            least_db = min(usual[name].snr_db - 10, _WEAK_DB.get(self.precision, _POOR_DB))
            if grade.snr_db < least_db and not grade.holds_ids:
                found.append(
                    f"Output {name!r} of the {self.precision} file falls from a signal-to-noise "
                    f"ratio of {usual[name].snr_db:.1f} dB to {grade.snr_db:.1f} dB on an input "
                    f"of {size}. Give `samples` of the sizes that you will use, or fix the size "
                    "in keras.Input. ll.compare on a large input shows the layer."
                )
                self._require_signal(grade, found[-1:])
        return found

    def _require_signal(self, grade: Grade, texts: Sequence[str]) -> None:
        if self.has_own_limit or grade.holds_ids:
            return
        signal_db = grade.weakest_db if self.precision in TOLERANCES else grade.snr_db
        is_regression = self.count >= _MANY_EXAMPLES and not grade.is_probability
        if min(signal_db, grade.centered_db if is_regression else math.inf) < _NO_SIGNAL_DB:
            raise ValueError(
                f"{' '.join(texts)} No signal is left in it, so no file was written. To have the "
                "file all the same, set a limit of your own, such as tolerance=10."
            )
