"""The `lingvo-lite` command: parsing and printing only."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from absl import logging
from absl.flags import argparse_flags

from lingvo_lite import model_files
from lingvo_lite.cli import bench, compare, dump, export, generate_c, inspect, train

_COMMANDS = {
    "train": train,
    "export": export,
    "compare": compare,
    "dump": dump,
    "generate-c": generate_c,
    "inspect": inspect,
    "bench": bench,
}


def main(argv: Sequence[str]) -> int:
    """Returns the exit status: 0, 1 for a mistake in the input, or 2 for one in the flags."""
    args = _parser().parse_args(argv)
    with warnings.catch_warnings():
        if not args.verbose:
            _quieten()
        try:
            for plugin in args.plugin:
                model_files.import_file(plugin)
            return args.run(args) or 0
        except ValueError as error:
            if args.verbose:
                raise
            print(f"error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            return 130


def _parser() -> argparse_flags.ArgumentParser:
    options: dict[str, Any] = {"inherited_absl_flags": None, "allow_abbrev": False}
    parser = argparse_flags.ArgumentParser(
        prog="lingvo-lite", description="Trains Keras models and ships them as TFLite.", **options
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = subparsers.add_parser(
            name, help=module.__doc__, description=module.__doc__, **options
        )
        module.add_flags(command)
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
        command.set_defaults(run=module.run)
    return parser


def _quieten() -> None:
    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print(f"warning: {message}", file=sys.stderr)

    logging.set_verbosity(logging.ERROR)
    tf.get_logger().setLevel("ERROR")
    warnings.simplefilter("ignore")
    warnings.filterwarnings("default", category=UserWarning, module="lingvo_lite")
    warnings.showwarning = show
