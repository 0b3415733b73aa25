"""A part that an experiment adds to its report, for the terminal and for the page."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import rich.console
import rich.table
import rich.text


@dataclasses.dataclass(frozen=True)
class Section:
    """A title, with tables and perhaps a plot below it.

    Attributes:
        title: The heading.
        tables: Those that `tables.table` and `tables.facts_table` make.
        draw: Draws on the matplotlib Figure that it is given. Only the page calls it.
        terminal_tables: What a terminal shows in place of `tables`, if that differs.
    """

    title: str
    tables: Sequence[rich.table.Table] = ()
    draw: Callable[[Any], None] | None = None
    terminal_tables: Sequence[rich.table.Table] | None = None

    def __rich_console__(self, *_: object) -> Iterator[rich.console.RenderableType]:
        tables = self.tables if self.terminal_tables is None else self.terminal_tables
        if tables:
            yield rich.text.Text(self.title, style="bold")
        for table in tables:
            yield table
            yield ""
