"""How well a model's outputs match the test examples: in all, and for each class or target."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

_MOST_CLASSES_IN_A_MATRIX = 1000


@dataclasses.dataclass(frozen=True)
class Scores:
    """Figures by their name. One that would divide by 0 is NaN.

    Attributes:
        overall: Those of all outputs together.
        by_class: Those of each class, label or target, in the order of the outputs.
        wanted: What the test examples say.
        given: What the outputs say, in the same form.
    """

    overall: dict[str, float]
    by_class: dict[str, dict[str, float]]
    wanted: np.ndarray
    given: np.ndarray

    @property
    def confusion(self) -> list[list[int]] | None:
        """Counts with a row for each true class, if each example has one and they are not many."""
        size = len(self.by_class)
        if self.wanted.ndim > 1 or size > _MOST_CLASSES_IN_A_MATRIX:
            return None
        counts = np.bincount(self.wanted * size + self.given, minlength=size * size)
        return [row.tolist() for row in counts.reshape(size, size)]


def of_classes(wanted: np.ndarray, logits: np.ndarray, names: Sequence[str]) -> Scores:
    """Scores examples with one class each, which `wanted` gives as an index."""
    wanted, given = wanted.astype(np.int64), logits.argmax(-1)
    is_right = wanted == given
    hits, counts, claims = (
        np.bincount(indices, minlength=len(names)) for indices in (wanted[is_right], wanted, given)
    )
    columns = _detection(hits, counts, claims)
    overall = {"accuracy": float(is_right.mean()), "macro_f1": _mean(columns["f1"])}
    return Scores(overall, _by_name(names, columns), wanted, given)


def of_labels(wanted: np.ndarray, logits: np.ndarray, names: Sequence[str]) -> Scores:
    """Scores examples with any number of labels. A logit above 0 gives its label."""
    wanted, given = wanted > 0.5, logits > 0
    columns = _detection((wanted & given).sum(0), wanted.sum(0), given.sum(0))
    overall = {
        "accuracy": float((wanted == given).mean()),
        "exact_match": float((wanted == given).all(1).mean()),
        "macro_f1": _mean(columns["f1"]),
    }
    return Scores(overall, _by_name(names, columns), wanted, given)


def of_values(wanted: np.ndarray, given: np.ndarray, names: Sequence[str]) -> Scores:
    """Scores a regression. The overall figures are the means of the targets' own."""
    wanted, given = wanted.astype(np.float64), given.astype(np.float64)
    squared = np.square(given - wanted).mean(0)
    columns = {
        "mae": np.abs(given - wanted).mean(0),
        "rmse": np.sqrt(squared),
        "r2": 1 - _ratio(squared, wanted.var(0)),
    }
    overall = {key: _mean(column) for key, column in columns.items()}
    return Scores(overall, _by_name(names, columns), wanted, given)


def _detection(hits: np.ndarray, counts: np.ndarray, claims: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "precision": _ratio(hits, claims),
        "recall": _ratio(hits, counts),
        "f1": _ratio(2 * hits, counts + claims),
        "count": counts,
    }


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def _mean(figures: np.ndarray) -> float:
    """Returns the mean of the figures that are defined."""
    defined = figures[~np.isnan(figures)]
    return float(defined.mean()) if defined.size else np.nan


def _by_name(
    names: Sequence[str], columns: Mapping[str, np.ndarray]
) -> dict[str, dict[str, float]]:
    return {
        name: {key: column[index].item() for key, column in columns.items()}
        for index, name in enumerate(names)
    }
