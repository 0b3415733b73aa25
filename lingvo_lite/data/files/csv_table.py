"""Reads a CSV file as loggers and spreadsheets write it, and refuses one that is ambiguous."""

import csv
import dataclasses
import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lingvo_lite.common import files
from lingvo_lite.common.errors import UserError
from lingvo_lite.data.files.listing import UnreadableError

SUFFIXES = (".csv", ".tsv")
MOST_BYTES = 128 << 20

_DELIMITERS = "\t;|,"  # The comma is last, because it may be the decimal mark.
_MISSING = ("", "-", "?", "#n/a", "n/a", "na", "nan", "-nan", "none", "null")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)
_ROWS_LOOKED_AT = 101

Row = tuple[int, list[str]]
"""A line's number, and its cells without the empty ones at the end."""


def column_key(name: str) -> str:
    """Returns what the spellings of one name share, such as `Acc X` and `acc_x`."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", name)).casefold()


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's cells as text. Without a header, the columns are named 0, 1, 2 and so on."""

    path: Path
    names: list[str]
    has_header: bool
    rows: list[Row]
    delimiter: str

    def has(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.names)

    def texts(self, name: str) -> list[str]:
        found = [i for i, own in enumerate(self.names) if column_key(own) == column_key(name)]
        if len(found) != 1:
            raise UserError(
                f"'{self.path}' has {len(found)} columns named {name!r} in {self.names!r:.300}. "
                "Give every file a header with the same, distinct names."
            )
        return [cells[found[0]] if found[0] < len(cells) else "" for _, cells in self.rows]

    def is_text(self, name: str) -> bool:
        """Whether a column has no number at all, nor anything that may be meant as one."""
        texts = self.texts(name)
        is_clock = any(re.search(r"\d:\d\d|\d([-/.])\d\d?\1\d\d", text) for text in texts[:1])
        return is_clock or not any(re.match(r"\W{0,2}\d", text) for text in texts)

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Returns `[rows, columns]` in float64, with NaN for a missing or infinite value."""
        columns = [self.texts(name) for name in names]
        self._require_one_decimal_mark([text for column in columns for text in column])
        values = np.empty((len(self.rows), len(names)))
        for index, (name, column) in enumerate(zip(names, columns, strict=True)):
            for row, text in enumerate(column):
                try:
                    values[row, index] = float(text.replace(",", "."))
                except ValueError:
                    if text.lower() not in _MISSING:
                        raise UserError(
                            f"'{self.path}', line {self.rows[row][0]}: {text!r:.60} in column "
                            f"{name!r} is no plain number. Correct it, put # before the line, or "
                            "choose other columns."
                        ) from None
                    values[row, index] = math.nan
        return np.where(np.isfinite(values), values, math.nan)

    def _require_one_decimal_mark(self, texts: list[str]) -> None:
        commas = [text for text in texts if "," in text and _NUMBER.fullmatch(text)]
        may_group = self.delimiter != ";" and all(map(_THOUSANDS.fullmatch, commas))
        if commas and (may_group or any("." in text for text in texts)):
            raise UserError(
                f"'{self.path}' has {commas[0]!r}, whose comma could mark decimals or thousands. "
                "Save the file with decimal points, and without thousands separators."
            )


def read(path: Path) -> Table:
    """Returns the rows below the header, without comments, blank lines, a title or a total.

    Raises:
        UnreadableError: If the file has no row of numbers.
        ValueError: If it is too large, no UTF-8 text, or its rows do not fit the header.
    """
    text = files.read_text(path, MOST_BYTES)
    if "\0" in text.rstrip("\0"):  # A logger that loses power may leave zeros at the end.
        raise UserError(f"'{path}' holds zero bytes, so it is no UTF-8 text. Save it as UTF-8.")
    lines = [(n, x) for n, x in enumerate(text.rstrip("\0").split("\n"), 1) if x.strip()]
    comments = [(n, x.lstrip(" #/%")) for n, x in lines if _is_comment(x)]
    lines = [(number, line) for number, line in lines if not _is_comment(line)]
    delimiter = _delimiter([line for _, line in lines[-_ROWS_LOOKED_AT:]])
    rows = [row for line in lines if (row := _cells(path, *line, delimiter))[1]]
    if len(rows) > 2 and _is_summary(rows[-1], rows[-2]):
        rows.pop()
    start = _first_data_row(rows)
    if start is None:
        raise UnreadableError(path, "it has no row of numbers")
    if start:
        # Of the lines above the numbers, the one with the most words is the header.
        header = max(reversed(range(start)), key=lambda i: sum(map(_is_word, rows[i][1])))
        _require_names(path, *rows[header])
        names, rows = rows[header][1], rows[header + 1 :]
    else:
        # NumPy's savetxt writes its header as a comment.
        above = [_cells(path, n, x, delimiter)[1] for n, x in comments if n < rows[0][0]][-1:]
        is_header = above and len(above[0]) == len(rows[0][1]) > 1 and all(map(_is_word, above[0]))
        names = above[0] if is_header else []
    width = len(names) or int(np.bincount([len(cells) for _, cells in rows]).argmax())
    for number, cells in rows:
        if len(cells) > width:
            raise UserError(
                f"'{path}', line {number}: there are {len(cells)} values, but {width} columns. "
                "Name every column in the header, and put # before a line that is no data. "
                "Numbers with decimal commas need semicolons between them."
            )
    return Table(path, names or list(map(str, range(width))), bool(names), rows, delimiter)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "%")) and not line.upper().startswith("#N/A")


def _is_word(cell: str) -> bool:
    return not _NUMBER.fullmatch(cell) and cell.lower() not in (*_MISSING, "inf", "-inf")


def _is_summary(row: Row, above: Row) -> bool:
    """Whether a last row is a spreadsheet's total, and not one more of a class with such a name."""
    return any(_SUMMARY.fullmatch(cell) and cell not in above[1] for cell in row[1])


def _require_names(path: Path, number: int, cells: list[str]) -> None:
    """Refuses numbers in a header, unless they count the columns as pandas does."""
    numbers = [float(cell.replace(",", ".")) for cell in cells if _NUMBER.fullmatch(cell)]
    if numbers and set(np.diff(numbers)) != {1}:
        raise UserError(
            f"'{path}', line {number}: {cells!r:.200} could be a header, or a row with a faulty "
            "value. Start each column's name with a letter, or put # before the line."
        )


def _delimiter(lines: list[str]) -> str:
    """Returns the first delimiter that most lines have between their cells, or else a space."""
    bare = [re.sub('"[^"]*"', "_", line).strip(f" {_DELIMITERS}") for line in lines]
    common = (
        d for d in _DELIMITERS if 2 * sum(d in line for line in bare if line) > sum(map(bool, bare))
    )
    return next(common, " " if all(" " in line for line in bare[-3:]) else ",")


def _cells(path: Path, number: int, line: str, delimiter: str) -> Row:
    try:
        line = line.strip(" ")
        (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise UserError(f"'{path}', line {number}: {error}. Correct or remove the line.") from None
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1].strip(";"):
        cells.pop()
    if cells:
        cells[-1] = cells[-1].rstrip(";")  # Some loggers end each line with a semicolon.
    return number, cells


def _first_data_row(rows: list[Row]) -> int | None:
    """Returns the first row that has numbers, and no word in a column that holds numbers."""
    last = [cells for _, cells in rows[-_ROWS_LOOKED_AT:]]
    numeric = {
        i for cells in last[len(last) // 2 :] for i, x in enumerate(cells) if _NUMBER.fullmatch(x)
    }
    for index, (_, cells) in enumerate(rows):
        own = [cell for column, cell in enumerate(cells) if column in numeric]
        if any(map(_NUMBER.fullmatch, own)) and not any(map(_is_word, own)):
            return index
    return None
