"""Tables for a terminal. Names in them stay text, and are never read as markup."""

import io
from collections.abc import Iterable, Sequence

import rich.box
import rich.console
import rich.table
import rich.text


def facts_table(rows: Iterable[tuple[str, str]]) -> rich.table.Table:
    """Returns a table of two columns: a label, and its text."""
    table = rich.table.Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in rows:
        table.add_row(label, rich.text.Text(text))
    return table


def table(
    texts: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]
) -> rich.table.Table:
    """Returns a table with left-aligned columns `texts`, then right-aligned ones `numbers`."""
    result = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in texts:
        result.add_column(rich.text.Text(heading), overflow="fold", max_width=60)
    for heading in numbers:
        result.add_column(rich.text.Text(heading), justify="right")
    for row in rows:
        result.add_row(*map(rich.text.Text, row))
    return result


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
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
