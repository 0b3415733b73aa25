"""Where the commands print, as text or as JSON."""

import argparse
import dataclasses
import json
import math
import sys

import rich.console

from lingvo_lite.common import files, overwriting
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.tables import plain_text, printable
from lingvo_lite.report import page
from lingvo_lite.report.export import Report
from lingvo_lite.tflite.ports import Port


def show(args: argparse.Namespace, data: object, *renderables: object) -> None:
    """Prints `renderables`, or `data` if JSON was asked for."""
    if args.json:
        print(json.dumps(_plain(data), indent=2))
        return
    console = rich.console.Console(markup=False, emoji=False, highlight=False)
    for item in renderables:
        renderable = printable(item) if isinstance(item, str) else item
        if sys.stdout.isatty():
            console.print(renderable)
        else:
            print(plain_text(renderable, width=200))


def note(text: str) -> None:
    """Prints a message that is no result, such as a warning or an error."""
    print(printable(text), file=sys.stderr)


def _port_data(port: Port) -> dict[str, object]:
    """Spells out a port's keys, which scripts rely on whatever the fields are called."""
    quant = port.quant
    return {
        "name": port.name,
        "shape": port.shape,
        "stored_dtype": port.stored_dtype,
        "quantization": quant
        and {"scale": quant.scale, "zero_point": quant.zero_point, "bits": quant.bits},
    }


def _plain(value: object) -> object:
    """Returns `value` as dicts, lists and scalars. JSON has no infinity, so that becomes null."""
    if isinstance(value, Port):
        value = _port_data(value)
    elif dataclasses.is_dataclass(value):
        value = vars(value)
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
            raise UserError(f"--report '{args.report}' must name an .html file.")
        page.figures()
        overwriting.require_no_saved_model(args.report)
        files.require_writable(args.report)


def write_report(args: argparse.Namespace, report: Report) -> None:
    if args.report:
        files.write(args.report, report.to_html())
