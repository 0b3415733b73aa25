"""The `lingvo-lite` command: parsing and printing only.

Every command's module is imported to list its flags. So a module imports what needs TensorFlow
inside `run`, and `--help` and the commands that only read a file start fast.
"""

import argparse
import io
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

import absl.logging
from absl.flags import argparse_flags

from lingvo_lite import __version__
from lingvo_lite.cli import bench, compare, dump, export, generate_c, inspect, listen, output, train
from lingvo_lite.common import errors, user_code
from lingvo_lite.common.errors import UserError

COMMANDS = {
    "train": train,
    "export": export,
    "compare": compare,
    "dump": dump,
    "generate-c": generate_c,
    "listen": listen,
    "inspect": inspect,
    "bench": bench,
}
_INTERNAL_ERROR_STATUS = 70  # This is EX_SOFTWARE in sysexits.h.
_INTERNAL_ERROR = (
    "internal error: this is a bug in lingvo_lite. Please report it, with the traceback above."
)


def main(argv: Sequence[str]) -> int:
    """Runs a command, and returns its exit status.

    That is 0 for success, 1 for a mistake in the input, 2 for one in the flags, and 70 for a bug
    in this package.
    """
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A pipe on Windows cannot take every label.
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        if not args.verbose:
            _quieten()
        try:
            for plugin in args.plugin:
                user_code.import_file(plugin)
            return args.run(args) or 0
        except KeyboardInterrupt:
            output.note("interrupted")
            return 130
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except Exception as error:
            problem = _users_problem(errors.original(error))
            if problem is None:
                output.note(traceback.format_exc() + _INTERNAL_ERROR)
                return _INTERNAL_ERROR_STATUS
            if args.verbose:
                sys.excepthook = _show_traceback
                raise
            output.note(f"error: {problem}")
            return 1


def _users_problem(error: BaseException) -> str | None:
    """Returns what the user has to put right, or None if `error` is a bug of ours."""
    if isinstance(error, UserError):
        return str(error)
    if place := errors.place_in_users_code(error):
        return f"{place}: {type(error).__name__}: {error}"
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use a smaller model, batch or set of samples."
    return None


def _parser() -> argparse_flags.ArgumentParser:
    options: dict[str, Any] = {"inherited_absl_flags": None, "allow_abbrev": False}
    parser = argparse_flags.ArgumentParser(
        prog="lingvo-lite", description="Trains Keras models and ships them as TFLite.", **options
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = subparsers.add_parser(
            name, help=module.__doc__, description=module.__doc__, **options
        )
        module.add_flags(command)
        add_common_flags(command)
        command.set_defaults(run=module.run)
    return parser


def add_common_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file first, so that its layers are known",
    )
    command.add_argument("--json", action="store_true", help="print JSON, in place of text")
    command.add_argument(
        "--verbose", action="store_true", help="show TensorFlow's messages, and tracebacks"
    )


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    output.note(f"warning: {message}")


def _show_traceback(_: object, error: BaseException, __: object) -> None:
    output.note("".join(traceback.format_exception(error)).rstrip())


def _quieten() -> None:
    absl.logging.set_verbosity(absl.logging.ERROR)
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    warnings.filterwarnings("default", category=UserWarning, module="lingvo_lite")
