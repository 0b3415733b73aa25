"""Finds the signals among a sensor log's columns, cuts them into windows, and standardizes them."""

import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from lingvo_lite.reading import csv_table
from lingvo_lite.reading.csv_table import Table, column_key

COLUMNS_FILE = "columns.csv"
LABEL_NAMES = ("label", "class", "activity", "gesture", "target")

_BOOKKEEPING = re.compile(
    r"(unix|utc|elapsed|sample|system)?(time(stamp)?|date(time)?|epoch|ticks?|seconds?|millis|micros)"
    r"(stamp|elapsed|utc|[mun]?s|sec)?|t|ts|t[mun]s|[mun]s|index|idx|unnamed:0|row|sample|seq|id"
    rf"|({'|'.join(LABEL_NAMES)}|subject|user|participant|session)(id)?|"
)
_ROWS_TO_TELL_A_CLOCK = 8


def signals(table: Table, others: Collection[str] = ()) -> list[str]:
    """Returns the columns of numbers, without `others`, times, row numbers and labels."""

    def is_signal(name: str) -> bool:
        without_unit = column_key(re.sub(r"[(\[].*", "", name))
        is_other = column_key(name) in map(column_key, others)
        # An upper-case T is a temperature more often than a time.
        is_bookkeeping = _BOOKKEEPING.fullmatch(without_unit) and not re.match(r"T\b", name)
        return not (is_other or is_bookkeeping or table.is_text(name))

    names = list(filter(is_signal, table.names))
    if not table.has_header and names[:1] == ["0"] and len(names) > 1 and rises(table, "0"):
        return names[1:]
    return names


def rises(table: Table, name: str) -> bool:
    """Whether a column grows as a clock or a counter does."""
    values = table.numbers([name])[:, 0]
    steps = np.diff(values[~np.isnan(values)])
    return len(steps) >= _ROWS_TO_TELL_A_CLOCK and steps.min() >= 0 and (steps > 0).mean() > 0.5


def window_starts(runs: Sequence[object], window: int, step: int) -> list[int]:
    """Returns the first row of each window. It lies within equal `runs`, and has no None."""
    starts: list[int] = []
    first = 0
    for value, rows in itertools.groupby(runs):
        end = first + len(list(rows))
        if value is not None:
            starts += range(first, end - window + 1, step)
        first = end
    return starts


@dataclasses.dataclass(frozen=True)
class Columns:
    """The columns that a model takes, in its order, each as `(value - mean) / std`."""

    names: list[str]
    mean: np.ndarray
    std: np.ndarray

    def to_csv(self) -> str:
        text = io.StringIO()
        rows = zip(self.names, self.mean.tolist(), self.std.tolist(), strict=True)
        csv.writer(text, lineterminator="\n").writerows([("column", "mean", "std"), *rows])
        return text.getvalue()

    @classmethod
    def read(cls, path: Path) -> "Columns":
        table = csv_table.read(path)
        mean, std = table.numbers(["mean", "std"]).T
        if np.isnan(mean).any() or not (std > 0).all():
            raise ValueError(f"'{path}' must give each column a mean, and a std above 0.")
        return cls(table.texts("column"), mean, std)
