"""Writes docs/commands.md from the commands' flags. Run `python -m docs.make_commands`."""

import argparse
from pathlib import Path

from lingvo_lite import cli

INTRODUCTION = """\
# Commands

This page is generated from the flags of `lingvo-lite`. The exit status is 0 for success, 1 for a
mistake in the input, 2 for one in the flags, and 70 for a bug in this package.

Every command takes these flags:

"""


def table(add_flags) -> str:
    add_flags(parser := argparse.ArgumentParser(add_help=False))
    rows = ["| Argument | Meaning |", "|---|---|"]
    for action in parser._actions:  # argparse has no public list of them.
        value = action.metavar or "|".join(map(str, action.choices or [action.dest.upper()]))
        words = [", ".join(action.option_strings), "" if action.nargs == 0 else value]
        cells = f"`{' '.join(filter(None, words))}`", (action.help or "") % vars(action)
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(rows) + "\n"


def page() -> str:
    parts = [
        f"\n## {name}\n\n{module.__doc__}\n\n{table(module.add_flags)}"
        for name, module in cli.COMMANDS.items()
    ]
    return INTRODUCTION + table(cli.add_common_flags) + "".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(page())
