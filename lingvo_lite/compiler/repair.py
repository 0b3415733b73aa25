"""Writes a file again, with more layers at a higher precision, until it is good enough."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.calibrate import mixed_precision
from lingvo_lite.compiler.recipe import Goal, Options
from lingvo_lite.compiler.verify import limits
from lingvo_lite.metrics.grading import Grade

Result = TypeVar("Result")

# A file that only just escaped ruin would still be useless, so a repair halves that noise.
_REPAIR_MARGIN_DB = 6


@dataclasses.dataclass(frozen=True)
class Attempt(Generic[Result]):
    """A file, and how it did in its check.

    Attributes:
        grades: Those of the outputs.
        ruined: The figure of each output that is ruined.
        classifiers: For each output, whether its agreement counts.
        can_keep_layers: Whether a goal would change the file.
        explain: Returns the warnings about the file, with their causes. That takes a while.
    """

    result: Result
    grades: Mapping[str, Grade]
    ruined: Mapping[str, float]
    classifiers: Sequence[bool]
    can_keep_layers: bool
    explain: Callable[[], list[str]]


def good_enough(attempt: Callable[[Options], Attempt[Result]], options: Options) -> Attempt[Result]:
    """Returns the first attempt that reaches `min_snr_db`, or without that, is not ruined."""
    if options.min_snr_db is not None:
        return _reaching(attempt, options, Goal(options.min_snr_db))
    plain = attempt(options)
    return _repaired(attempt, options, plain) if plain.ruined else plain


def _reaching(
    attempt: Callable[[Options], Attempt[Result]], options: Options, goal: Goal
) -> Attempt[Result]:
    asked = f"min_snr_db={goal.least_db:g}"
    try:
        found = attempt(dataclasses.replace(options, goal=goal))
    except mixed_precision.Unreachable as error:
        raise UserError(
            f"{asked} cannot be reached. With every layer in float, output {error.name!r} has "
            f"{error.best_db:.1f} dB, {_limit(options)}"
        ) from None
    figure, name = min((grade.weakest_db, name) for name, grade in found.grades.items())
    if figure >= goal.least_db:
        return found
    if found.can_keep_layers and (higher := mixed_precision.raised(goal, figure)):
        return _reaching(attempt, options, higher)
    shortfall = (
        f"Output {name!r} of the {options.precision} file has {figure:.1f} dB in its check, below "
        f"{asked}."
    )
    if found.can_keep_layers:
        raise UserError(f"{shortfall} That is with every layer in float, {_limit(options)}")
    raise UserError(
        f"{shortfall} No file was written. No layer can have more precision in a float32 file, or "
        "in the int8 file of a quantization-aware model. Choose a higher precision, or lower "
        "min_snr_db."
    )


def _limit(options: Options) -> str:
    """Says what limits a file whose layers are all in float, and the way out."""
    if options.float_io or not options.bits:
        return "because float32 itself rounds that much. No file was written. Lower min_snr_db."
    return (
        f"because the file's inputs and outputs are int{options.bits}. No file was written. Pass "
        "float_io=True, or lower min_snr_db."
    )


def _repaired(
    attempt: Callable[[Options], Attempt[Result]], options: Options, plain: Attempt[Result]
) -> Attempt[Result]:
    # Detections can be ruined although the scores behind them are not. Those must then improve.
    lead = min(map(limits.quality_db, plain.grades.values())) - limits.RUINED_DB
    first = Goal(limits.RUINED_DB, _REPAIR_MARGIN_DB + max(lead, 0), plain.classifiers)
    goal = first if plain.can_keep_layers else None
    while goal:
        try:
            found = attempt(dataclasses.replace(options, goal=goal))
        except mixed_precision.Unreachable:
            break
        if not found.ruined:
            return found
        goal = mixed_precision.raised(goal, min(found.ruined.values()))
    texts = plain.explain()
    if plain.can_keep_layers and options.bits and not options.float_io:
        texts.append(
            "Keeping layers at a higher precision does not help while the file's inputs and "
            f"outputs are int{options.bits}, so pass float_io=True."
        )
    raise limits.refusal(texts)
