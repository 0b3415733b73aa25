"""Tables for a terminal. Names in them stay text, and are never read as markup."""

import io
import math
import re
from collections.abc import Iterable, Sequence

import rich.box
import rich.console
import rich.table
import rich.text

# These are the control characters but the line feed, and the marks that reorder or break a line.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Spells out the characters that a terminal would obey, since names come from files.

    Example:
        >>> print(printable("a\x1b[2J"))
        a\x1b[2J
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _cell(text: str) -> rich.text.Text:
    return rich.text.Text(printable(text))


def facts_table(rows: Iterable[tuple[str, str]]) -> rich.table.Table:
    """Returns a table of two columns: a label, and its text."""
    table = rich.table.Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in rows:
        table.add_row(_cell(label), _cell(text))
    return table


def table(
    texts: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]
) -> rich.table.Table:
    """Returns a table with left-aligned columns `texts`, then right-aligned ones `numbers`."""
    result = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in texts:
        result.add_column(_cell(heading), overflow="fold", max_width=60)
    for heading in numbers:
        result.add_column(_cell(heading), justify="right")
    for row in rows:
        result.add_row(*map(_cell, row))
    return result


def decibels(snr_db: float, form: str = "{:.1f}") -> str:
    """Returns a signal-to-noise ratio as text. Without any noise, that is "exact"."""
    return "exact" if snr_db == math.inf else form.format(snr_db)


def percentage(share: float) -> str:
    """Returns a share that may be tiny as text, and nothing for 0."""
    if not share:
        return ""
    return f"{share:.2%}" if share >= 1e-4 else "<0.01%"


def plain_text(renderable: object, width: int = 100) -> str:
    output = io.StringIO()
    console = rich.console.Console(
        file=output, width=width, force_jupyter=False, color_system=None, markup=False, emoji=False
    )
    console.print(renderable)
    return "\n".join(line.rstrip() for line in printable(output.getvalue()).splitlines())
