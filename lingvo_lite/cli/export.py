"""Write a model as a TFLite file, and check the file against the model."""

import argparse
from pathlib import Path
from typing import Any

from lingvo_lite import model_files
from lingvo_lite.cli import output
from lingvo_lite.tflite import exporting


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a .keras or .h5 file")
    parser.add_argument("-o", "--out", metavar="FILE", help="by default the model's, as .tflite")
    parser.add_argument(
        "--precision",
        choices=exporting.PRECISIONS,
        help="by default float32, or int8 if it was trained so",
    )
    parser.add_argument(
        "--samples", metavar="FILE", help="real inputs: a .npy file, or an .npz file by input name"
    )
    parser.add_argument(
        "--batch-size",
        type=_batch_size,
        default=1,
        metavar="N",
        help="what an unknown batch size becomes; 'none' keeps it open (default: 1)",
    )
    parser.add_argument("--float-io", action="store_true", help="float inputs and outputs")
    parser.add_argument(
        "--tolerance", type=float, help="largest error that passes, as a share of the output's peak"
    )


def run(args: argparse.Namespace) -> None:
    path = Path(args.out or Path(args.model).with_suffix(".tflite"))
    if path.resolve() == Path(args.model).resolve():
        raise ValueError(f"'{path}' is the model itself. Give -o another file.")
    report = exporting.export(
        model_files.load_model(args.model),
        path,
        args.precision,
        args.samples and read_samples(args.samples),
        batch_size=args.batch_size,
        float_io=args.float_io,
        tolerance=args.tolerance,
    )
    output.show(report)


def read_samples(path: str) -> Any:
    """Returns the arrays by name, or the only one."""
    arrays = model_files.load_arrays(path)
    return next(iter(arrays.values())) if isinstance(arrays, dict) and len(arrays) == 1 else arrays


def _batch_size(text: str) -> int | None:
    if text.lower() != "none" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, or 'none'")
    return int(text) if text.isdecimal() else None
