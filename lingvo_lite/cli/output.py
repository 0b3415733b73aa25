"""Where the commands print, as text or as JSON."""

import argparse
import dataclasses
import json
import math
import sys
from typing import Any

import rich.console

from lingvo_lite import files
from lingvo_lite.report import page
from lingvo_lite.report.export import Report
from lingvo_lite.report.tables import plain_text


def show(args: argparse.Namespace, data: Any, *renderables: object) -> None:
    """Prints `renderables`, or `data` if JSON was asked for."""
    if args.json:
        print(json.dumps(_plain(data), indent=2))
        return
    console = rich.console.Console(markup=False, emoji=False, highlight=False)
    for renderable in renderables:
        if sys.stdout.isatty():
            console.print(renderable)
        else:
            print(plain_text(renderable, width=200))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
        value = vars(value) if dataclasses.is_dataclass(value) else value._asdict()
        if "quant" in value:
            value = {"grid" if key == "quant" else key: item for key, item in value.items()}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def add_report_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE.html", help="also write the report as a page")


def check_report(args: argparse.Namespace) -> None:
    """Fails before a long job if its report could not be written."""
    if args.report:
        if not args.report.lower().endswith((".html", ".htm")):
            raise ValueError(f"--report '{args.report}' must name an .html file.")
        page.figures()
        files.require_writable(args.report)


def write_report(args: argparse.Namespace, report: Report) -> None:
    if args.report:
        files.write(args.report, report.to_html())
