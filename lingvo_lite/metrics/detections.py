"""Compares two tables of detections, whatever the order of their rows."""

import dataclasses

import numpy as np

_LEAST_OVERLAP = 0.5
_CLEAR_MARGIN = 0.05
_ROUNDING = 1e-4


@dataclasses.dataclass(frozen=True)
class Matches:
    """Counts the detections of both sides, and those that the other side has too.

    Two detections match if they have the same label and their boxes overlap by half. A detection
    is clear if its score is so far above the cut-off that a small error cannot remove it.
    """

    total: int
    matched: int
    equal: int
    """How many have a match with the same score and box, up to float rounding."""
    clear: int
    clear_matched: int

    @property
    def agreement(self) -> float | None:
        return self.matched / self.total if self.total else None

    def describe(self) -> str:
        if not self.total:
            return "unknown, since neither the model nor the file detects anything"
        text = f"{self.agreement:.1%} of {self.total} detections match"
        if self.clear:
            return (
                f"{text}, and {self.clear_matched / self.clear:.1%} of the {self.clear} clear ones"
            )
        return f"{text}, but none is clearly above the cut-off"


def match(got: np.ndarray, want: np.ndarray, least_score: float) -> Matches:
    """Takes two arrays of `[images, 1, rows, 7]`, and the score that a detection must exceed."""
    counts = np.zeros(5, int)
    for ours, theirs in zip([*got[:, 0], *want[:, 0]], [*want[:, 0], *got[:, 0]], strict=True):
        # If every row is used, the weakest one shows what it took to get in.
        cut_off = ours[:, 2].min() if ours.any(1).all() else least_score
        for row in ours[ours.any(1)]:
            rivals = theirs[theirs.any(1) & (theirs[:, 1] == row[1])]
            is_equal = np.isclose(rivals, row, _ROUNDING, _ROUNDING, equal_nan=True).all(1).any()
            is_matched = is_equal or _overlaps(row[3:], rivals[:, 3:]).any()
            is_clear = row[2] > cut_off + _CLEAR_MARGIN
            counts += [1, is_matched, is_equal, is_clear, is_clear and is_matched]
    return Matches(*counts.tolist())


@np.errstate(invalid="ignore")  # A box can be infinite.
def _overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.asarray((high - low).clip(0).prod(-1, dtype=float))

    shared = area(np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:]))
    union = area(box[:2], box[2:]) + area(others[:, :2], others[:, 2:]) - shared
    return np.asarray(shared > _LEAST_OVERLAP * union)
