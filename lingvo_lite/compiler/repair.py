"""Compiles a model again, with more layers at a higher precision, until its file is good enough."""

import dataclasses
from collections.abc import Callable

from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.calibrate import mixed_precision
from lingvo_lite.compiler.recipe import Goal, Recipe
from lingvo_lite.compiler.verify import limits
from lingvo_lite.compiler.verify.verifier import Verified
from lingvo_lite.metrics.grading import RUINED_DB

Attempt = Callable[[Recipe], Verified]

# A file that only just escaped ruin would still be useless, so a repair halves that noise.
_REPAIR_MARGIN_DB = 6


def good_enough(attempt: Attempt, recipe: Recipe) -> Verified:
    """Returns the first file that reaches the recipe's goal, or without one, is not ruined."""
    if recipe.goal:
        return _reaching(attempt, recipe, recipe.goal)
    plain = attempt(recipe)
    return _repaired(attempt, recipe, plain) if plain.ruined else plain


def _reaching(attempt: Attempt, recipe: Recipe, goal: Goal) -> Verified:
    asked = f"min_snr_db={goal.least_db:g}"
    try:
        found = attempt(dataclasses.replace(recipe, goal=goal))
    except mixed_precision.Unreachable as error:
        raise UserError(
            f"{asked} cannot be reached. With every layer in float, output {error.name!r} has "
            f"{error.best_db:.1f} dB, {_limit(recipe)}"
        ) from None
    figure, name = min((grade.weakest_db, name) for name, grade in found.grades.items())
    if figure >= goal.least_db:
        return found
    shortfall = (
        f"Output {name!r} of the {recipe.precision} file has {figure:.1f} dB in its check, below "
        f"{asked}."
    )
    if not recipe.can_keep_layers(found.compiled.legal):
        raise UserError(
            f"{shortfall} No file was written. No layer can have more precision in a float32 file, "
            "or in the int8 file of a quantization-aware model. Choose a higher precision, or "
            "lower min_snr_db."
        )
    if higher := mixed_precision.raised(goal, figure):
        return _reaching(attempt, recipe, higher)
    raise UserError(f"{shortfall} That is with every layer in float, {_limit(recipe)}")


def _limit(recipe: Recipe) -> str:
    """Says what limits a file whose layers are all in float, and the way out."""
    if recipe.float_io or not recipe.bits:
        return "because float32 itself rounds that much. No file was written. Lower min_snr_db."
    return (
        f"because the file's inputs and outputs are int{recipe.bits}. No file was written. Pass "
        "float_io=True, or lower min_snr_db."
    )


def _repaired(attempt: Attempt, recipe: Recipe, plain: Verified) -> Verified:
    can_keep_layers = recipe.can_keep_layers(plain.compiled.legal)
    # Detections can be ruined although the scores behind them are not. Those must then improve.
    lead = min(grade.quality_db for grade in plain.grades.values()) - RUINED_DB
    first = Goal(RUINED_DB, _REPAIR_MARGIN_DB + max(lead, 0), plain.classifiers)
    goal = first if can_keep_layers else None
    while goal:
        try:
            found = attempt(dataclasses.replace(recipe, goal=goal))
        except mixed_precision.Unreachable:
            break
        if not found.ruined:
            return found
        goal = mixed_precision.raised(goal, min(found.ruined.values()))
    texts = plain.warnings()
    if can_keep_layers and recipe.bits and not recipe.float_io:
        texts.append(
            "Keeping layers at a higher precision does not help while the file's inputs and "
            f"outputs are int{recipe.bits}, so pass float_io=True."
        )
    raise limits.refusal(texts)
