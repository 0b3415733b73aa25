"""Tells the header of a CSV file from its title, its units and its numbers."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lingvo_lite.common.errors import UserError
from lingvo_lite.data.files.listing import UnreadableError

MISSING = ("", "-", "?", "#n/a", "n/a", "na", "<na>", "nan", "-nan", "none", "null")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
ROWS_LOOKED_AT = 101

_UNIT = re.compile(
    r"[\[(].*[\])]|[%°].*|.+[/^²³].*|deg.*|[kmunµμh]?(s|sec|g|m|v|a|w|t|pa|bar|hz|ohm|rad|dps)"
    r"|seconds?|[ckfn]|db[am]?|lu?x|pp[mb]|[rb]pm|psi|gauss|counts?|lsb|raw",
    re.IGNORECASE,
)

Row = tuple[int, list[str]]
"""A line's number, and its cells without the empty ones at the end."""


def separate(path: Path, rows: list[Row], comments: list[Row]) -> tuple[list[str], list[Row]]:
    """Returns the names of the columns, which may be none, and the rows of data.

    The header is the line above the numbers that has the most words. A comment competes if it has
    a name for each column, since NumPy and many loggers start their header with #.
    """
    start = _first_data_row(path, rows)
    width = max(len(cells) for _, cells in rows[start : start + ROWS_LOOKED_AT])
    commented = [
        (number, cells)
        for number, cells in comments
        if number < rows[start][0] and len(cells) == width > 1
        if all(map(_is_word, cells[1:])) and not NUMBER.fullmatch(cells[0])
    ]
    above = sorted(rows[:start] + commented)
    units = {row[0] for last, row in itertools.pairwise(above) if _are_units(row, last)}
    if not (above := [row for row in above if row[0] not in units]):
        return [], rows
    plain = {number for number, _ in rows[:start]}
    ranks = [(n in plain and len(x) >= width, _words(x), n in plain) for n, x in above]
    best = max(ranks)
    *rivals, (number, names) = [row for row, rank in zip(above, ranks, strict=True) if rank == best]
    if rivals and rivals[-1][0] == number - 1 and rivals[-1][1] != names and width > 1:
        raise UserError(
            f"'{path}', lines {number - 1} and {number}: either {rivals[-1][1]!r:.100} or "
            f"{names!r:.100} could name the columns. Remove the line that does not."
        )
    _require_names(path, number, names)
    return names, [row for row in rows if row[0] > number and row[0] not in units]


def _is_word(cell: str) -> bool:
    return not NUMBER.fullmatch(cell) and cell.lower() not in (*MISSING, "inf", "-inf")


def _words(cells: Sequence[str]) -> int:
    return sum(map(_is_word, cells))


def _are_units(row: Row, above: Row) -> bool:
    """Whether most words of a row are units, and the row above has a name for each."""
    words = list(filter(_is_word, row[1]))
    units = list(filter(_UNIT.fullmatch, words))
    return len(words) <= _words(above[1]) and 2 * len(units) > len(words)


def _require_names(path: Path, number: int, cells: list[str]) -> None:
    """Refuses numbers in a header, unless they count the columns as pandas does."""
    numbers = [float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)]
    if numbers and set(np.diff(numbers)) != {1}:
        raise UserError(
            f"'{path}', line {number}: {cells!r:.200} could be a header, or a row with a faulty "
            "value. Start each column's name with a letter, or put # before the line."
        )


def _first_data_row(path: Path, rows: list[Row]) -> int:
    """Returns the first row that has numbers, and no word in a column that holds numbers."""
    last = [cells for _, cells in rows[-ROWS_LOOKED_AT:]]
    numeric = {
        i for cells in last[len(last) // 2 :] for i, x in enumerate(cells) if NUMBER.fullmatch(x)
    }
    for index, (_, cells) in enumerate(rows):
        own = [cell for column, cell in enumerate(cells) if column in numeric]
        if any(map(NUMBER.fullmatch, own)) and not any(map(_is_word, own)):
            return index
    raise UnreadableError(path, "it has no row of numbers")
