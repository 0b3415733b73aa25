"""Finds the signals among a sensor log's columns, cuts them into windows, and standardizes them."""

import csv
import dataclasses
import io
import itertools
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lingvo_lite.common.errors import UserError
from lingvo_lite.data.files import csv_table
from lingvo_lite.data.files.csv_table import Table, column_key

COLUMNS_FILE = "columns.csv"
LABEL_NAMES = ("label", "class", "activity", "gesture", "target")
SUBJECT_WORDS = "subject|subj|user|participant|person|speaker|patient|volunteer|wearer"

_SUBJECT = re.compile(rf"(id)?({SUBJECT_WORDS})[-.]?(id|no\.?|nr|num|number|name|code|#)?")
_BOOKKEEPING = re.compile(
    r"(unix|utc|elapsed|sample|system)?(time(stamp)?|date(time)?|epoch|ticks?|seconds?|millis|micros)"
    r"(stamp|elapsed|utc|[mun]?s|sec)?|t|ts|t[mun]s|[mun]s|index|idx|unnamed:0|row|sample|seq|id"
    rf"|({'|'.join(LABEL_NAMES)}|session)(id)?|{_SUBJECT.pattern}|"
)
_ROWS_TO_TELL_A_CLOCK = 8
_PASSAGE_ROWS, _PASSAGE_DISTINCT_ROWS, _PASSAGES_A_CHOICE = 12, 10, 8


def signals(table: Table, others: Collection[str] = ()) -> list[str]:
    """Returns the columns of numbers, without `others`, times, row numbers and labels."""

    def is_signal(name: str) -> bool:
        without_unit = column_key(re.sub(r"[(\[].*", "", name))
        is_other = column_key(name) in map(column_key, others)
        # An upper-case T is a temperature more often than a time.
        is_bookkeeping = _BOOKKEEPING.fullmatch(without_unit) and not re.match(r"T\b", name)
        return not (is_other or is_bookkeeping or table.is_text(name))

    names = list(filter(is_signal, table.names))
    may_start_with_clock = not table.has_header and names[:1] == ["0"] and len(names) > 1
    return names[1:] if may_start_with_clock and rises(table.numbers(["0"])[:, 0]) else names


def subjects(table: Table, others: Collection[str] = ()) -> list[str]:
    """Returns who each row is of, by a column like `user_id` that is none of `others`, or ""."""
    taken = {*map(column_key, others)}
    for name in table.names:
        if _SUBJECT.fullmatch(column_key(name)) and column_key(name) not in taken:
            cells = [re.sub(r"^0*(\d+)([.,]0*)?$", r"\1", x.casefold()) for x in table.texts(name)]
            for row in range(1, len(cells)):  # A logger may name the subject only where it changes.
                cells[row] = cells[row] or cells[row - 1]
            return cells
    return [""] * len(table.rows)


def passages(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yields short runs of rows, of which any log that repeats 19 of these rows yields one too.

    They are chosen by their content (winnowing), so it does not matter where a copy was cut.
    Rows that hardly vary are passed over, since unrelated logs share those.
    """
    if len(values) < _PASSAGE_ROWS + _PASSAGES_A_CHOICE - 1:
        return
    rows = np.array([zlib.crc32(row.tobytes()) for row in values + 0])
    choices = sliding_window_view(rows[: 1 - _PASSAGE_ROWS], _PASSAGES_A_CHOICE)
    for start in np.unique(choices.argmin(1) + np.arange(len(choices))):
        if len(set(rows[start : start + _PASSAGE_ROWS].tolist())) >= _PASSAGE_DISTINCT_ROWS:
            yield values[start : start + _PASSAGE_ROWS]


def rises(values: np.ndarray) -> bool:
    """Whether a column grows as a clock or a counter does."""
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
            raise UserError(f"'{path}' must give each column a mean, and a std above 0.")
        return cls(table.texts("column"), mean, std)
