"""Scores as tables and plots. A terminal gets the worst rows where all would be too many."""

import collections
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import rich.table

from lingvo_lite.common.tables import facts_table, table
from lingvo_lite.metrics.scores import Scores
from lingvo_lite.report.sections import Section

HEADINGS = {
    "accuracy": "Accuracy", "exact_match": "Exact match", "macro_f1": "Macro F1",
    "precision": "Precision", "recall": "Recall", "f1": "F1", "count": "Examples",
    "mae": "MAE", "rmse": "RMSE", "r2": "R²",
}  # fmt: skip
_ROWS_IN_A_TERMINAL = 20
_WORST_ROWS = 10
_MATRIX_IN_A_TERMINAL = 12
_LETTERS_IN_A_MATRIX_HEAD = 40
_MATRIX_WITH_COUNTS = 20
_MATRIX_WITH_NAMES = 100
_LETTERS_ON_AN_AXIS = 24
_PLOTTED_TARGETS = 4
_PLOTTED_EXAMPLES = 500


def spelled(key: str, figure: float) -> str:
    """Returns the figure called `key` as text."""
    if math.isnan(figure):
        return "-"
    if key == "count":
        return f"{figure:,}"
    if key == "r2":
        return f"{figure:.4f}"
    if key in ("mae", "rmse"):
        return f"{figure:,.0f}" if figure >= 1000 else f"{figure:.4g}"
    return f"{figure:.2%}"


def of_classes(scores: Scores) -> list[Section]:
    names, matrix = list(scores.by_class), scores.confusion
    common = [_common_confusions(scores)] if (scores.wanted != scores.given).any() else []
    confusion = Section(
        "Confusions of the file",
        common,
        functools.partial(_draw_matrix, names, np.array(matrix)) if matrix else None,
        [_matrix_table(names, matrix)] if matrix and len(names) <= _MATRIX_IN_A_TERMINAL else None,
    )
    return [_figures("Classes", "Class", scores, "f1"), confusion]


def of_labels(scores: Scores) -> list[Section]:
    return [_figures("Labels", "Label", scores, "f1")]


def of_values(scores: Scores) -> list[Section]:
    return [_figures("Targets", "Target", scores, "r2", functools.partial(_draw_values, scores))]


def _figures(plural: str, singular: str, scores: Scores, rank: str, draw: Any = None) -> Section:
    """Lists each output's figures. `rank` is the one that tells which outputs are the worst."""
    rows = scores.by_class
    keys = list(next(iter(rows.values())))

    def listing(names: Iterable[str]) -> rich.table.Table:
        cells = ([name, *(spelled(key, rows[name][key]) for key in keys)] for name in names)
        return table([singular], [HEADINGS[key] for key in keys], cells)

    overall = [_overall(scores.overall)] if len(rows) > 1 else []
    shown = None
    if len(rows) > _ROWS_IN_A_TERMINAL:
        worst = sorted(rows, key=lambda name: np.nan_to_num(rows[name][rank], nan=np.inf))
        note = (
            f"the {_WORST_ROWS} of {len(rows):,} with the lowest {HEADINGS[rank]}. "
            "--report and --json give all."
        )
        shown = [listing(worst[:_WORST_ROWS]), _overall(scores.overall, [("Listed", note)])]
    title = f"{plural}, from the file on the test examples"
    return Section(title, [listing(rows), *overall], draw, shown)


def _overall(
    figures: Mapping[str, float], notes: Sequence[tuple[str, str]] = ()
) -> rich.table.Table:
    text = ", ".join(f"{HEADINGS[key]} {spelled(key, value)}" for key, value in figures.items())
    return facts_table([*notes, ("Overall", text)])


def _common_confusions(scores: Scores) -> rich.table.Table:
    names, is_wrong = list(scores.by_class), scores.wanted != scores.given
    pairs = collections.Counter(zip(scores.wanted[is_wrong], scores.given[is_wrong], strict=True))
    rows = [
        (names[wanted], names[given], f"{count:,}")
        for (wanted, given), count in pairs.most_common(_WORST_ROWS)
    ]
    return table(["True class", "Most often taken for"], ["Examples"], rows)


def _matrix_table(names: Sequence[str], matrix: Sequence[Sequence[int]]) -> rich.table.Table:
    heads = names
    if sum(map(len, names)) > _LETTERS_IN_A_MATRIX_HEAD:
        heads = [f"#{index}" for index in range(len(names))]
        names = [f"{head} {name}" for head, name in zip(heads, names, strict=True)]
    rows = (
        [name, *(f"{count:,}" if count else "." for count in counts)]
        for name, counts in zip(names, matrix, strict=True)
    )
    result = table(["True \\ predicted"], heads, rows)
    result.padding = (0, 0, 0, 1)
    return result


def _shortened(name: str) -> str:
    return name if len(name) <= _LETTERS_ON_AN_AXIS else f"{name[: _LETTERS_ON_AN_AXIS - 1]}…"


def _draw_matrix(names: Sequence[str], counts: np.ndarray, figure: Any) -> None:
    size, labels = len(names), list(map(_shortened, names))
    figure.set_figheight(min(8.5, 2.2 + 0.22 * size + 0.05 * max(map(len, labels))))
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    # A root scale shows the rare confusions, which a linear one would leave white.
    image = axes.imshow(np.sqrt(shares), "Blues", vmin=0, vmax=1, interpolation="none")
    bar = figure.colorbar(
        image, axes.inset_axes((1.03, 0, 0.04, 1)), label="share of the true class"
    )
    marks = [0, 0.01, 0.1, 0.25, 0.5, 1]
    bar.set_ticks(np.sqrt(marks), labels=[f"{mark:.0%}" for mark in marks])
    axes.set(xlabel="predicted class", ylabel="true class")
    if size <= _MATRIX_WITH_NAMES:
        # Matplotlib would read a name with two `$` as a formula.
        style = {"fontsize": min(10, 450 / size), "parse_math": False}
        is_long = max(map(len, labels)) > 2 or size > _MATRIX_WITH_COUNTS
        axes.set_xticks(range(size), labels, rotation=90 if is_long else 0, **style)
        axes.set_yticks(range(size), labels, **style)
    if size <= _MATRIX_WITH_COUNTS:
        for row, column in np.argwhere(counts):
            color = "white" if shares[row, column] > 0.35 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", c=color, size=8)


def _draw_values(scores: Scores, figure: Any) -> None:
    names = list(scores.by_class)[:_PLOTTED_TARGETS]
    every = slice(None, None, -(-len(scores.wanted) // _PLOTTED_EXAMPLES))
    figure.set_figheight(3)
    for index, axes in enumerate(figure.subplots(1, len(names), squeeze=False)[0]):
        wanted, given = scores.wanted[every, index], scores.given[every, index]
        axes.axline((wanted.mean(), wanted.mean()), slope=1, color="0.75", zorder=0)
        axes.scatter(wanted, given, s=8, alpha=0.6, linewidths=0)
        axes.set_title(f"target {_shortened(names[index])}", parse_math=False)
        axes.set(xlabel="true", ylabel="predicted", box_aspect=1)
        axes.locator_params(nbins=4)
        axes.spines[["top", "right"]].set_visible(False)
