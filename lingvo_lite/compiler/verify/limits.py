"""Turns the grades of a file into a refusal, into warnings, or into nothing."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.recipe import Recipe
from lingvo_lite.metrics.grading import RUINED_DB, Grade, agreement_db

TOLERANCES = {"float32": 1e-4, "float16": 1e-2}
_NO_SIGNAL_DB = 3
_POOR_DB = 20
_POOR_CLASSIFIER_DB = 15
_WEAK_DB = {"float32": 50, "float16": 20}
_HIGH_AGREEMENT = 0.85


def symptom(grade: Grade, precision: str = "int8") -> str | None:
    """Says what is wrong with an output, if anything is."""
    agreement = grade.agreement
    disagrees = f"picks the same class in only {agreement or 0:.0%} of the cases"
    if grade.holds_ids:
        return disagrees if agreement is not None and agreement < _HIGH_AGREEMENT else None
    is_float, weak_db = precision in TOLERANCES, _WEAK_DB.get(precision, RUINED_DB)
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
    if agreement_db(agreement, grade.choices) < RUINED_DB:
        return f"{has}, but {disagrees}"
    return None


def _channels(indices: Sequence[int]) -> str:
    if len(indices) == 1:
        return f"channel {indices[0]}"
    if indices[-1] - indices[0] == len(indices) - 1:
        return f"channels {indices[0]} to {indices[-1]}"
    return f"channels {wording.first_few(map(str, indices), 6)}"


@dataclasses.dataclass(frozen=True)
class Limits:
    """Holds a file to the limits of its precision, or to the user's."""

    recipe: Recipe
    tolerance: float | None
    is_on_noise: bool

    def __post_init__(self) -> None:
        given = self.tolerance
        if given is not None and not (isinstance(given, int | float) and given >= 0):
            raise UserError(f"tolerance={given!r} must be a number from 0 up, such as 1e-3.")

    @property
    def are_the_users(self) -> bool:
        """Whether the user has said what is good enough, so that no file counts as ruined."""
        return self.tolerance is not None or self.recipe.goal is not None

    def require_tolerance(self, grades: Mapping[str, Grade]) -> None:
        limit = TOLERANCES.get(self.recipe.precision) if self.tolerance is None else self.tolerance
        for name, grade in grades.items():
            if limit is not None and grade.relative > limit:
                raise UserError(
                    f"{self._subject(name)} is off by {grade.relative:.3g} of its largest "
                    f"magnitude, and the limit is {limit:g}. No file was written. Check with real "
                    "`samples`, or pass a larger `tolerance` if this error is acceptable."
                )

    def ruined(self, grades: Mapping[str, Grade]) -> dict[str, float]:
        """Returns the `quality_db` of each output that is ruined."""
        if self.are_the_users:
            return {}
        # A model has no opinion on the class of noise, so the least error can change its pick.
        figures = {
            name: (grade.as_regression() if self.is_on_noise else grade).quality_db
            for name, grade in grades.items()
            if symptom(grade, self.recipe.precision) and not (self.is_on_noise and grade.holds_ids)
        }
        return {name: figure for name, figure in figures.items() if figure < RUINED_DB}

    def warnings(self, grades: Mapping[str, Grade], explain: Callable[[str], str]) -> list[str]:
        """Returns a text for each poor output, with the cause that `explain` gives for its name."""
        return [
            f"{self._subject(name)} {wrong}. {explain(name)}".rstrip()
            for name, grade in grades.items()
            if (wrong := symptom(grade, self.recipe.precision))
        ]

    def warnings_at_size(
        self, size: str, large: Mapping[str, Grade], usual: Mapping[str, Grade]
    ) -> list[str]:
        """Returns a text for each output that is much worse on an input of a large `size`."""
        found = []
        for name, grade in large.items():
            least_db = min(usual[name].snr_db - 10, _WEAK_DB.get(self.recipe.precision, _POOR_DB))
            if grade.snr_db < least_db and not grade.holds_ids:
                found.append(
                    f"{self._subject(name)} falls from a signal-to-noise ratio of "
                    f"{usual[name].snr_db:.1f} dB to {grade.snr_db:.1f} dB on an input of {size}. "
                    "Give `samples` of the sizes that you will use, or fix the size in "
                    "keras.Input. ll.compare on a large input shows the layer."
                )
                if self.ruined({name: grade}):
                    raise refusal(found[-1:])
        return found

    def _subject(self, name: str) -> str:
        return f"Output {name!r} of the {self.recipe.precision} file"


def refusal(texts: Sequence[str]) -> UserError:
    """Returns the error for a ruined file. `texts` say what is wrong, and why."""
    return UserError(
        f"{' '.join(texts)} Such a file is ruined, so none was written. To have it all the same, "
        "set a limit of your own, such as tolerance=10."
    )
