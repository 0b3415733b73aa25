"""Show, layer by layer, how far a TFLite file is from its model."""

import argparse

from lingvo_lite import model_files
from lingvo_lite.cli import output
from lingvo_lite.cli.export import read_samples
from lingvo_lite.tflite.comparison import compare


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a .keras or .h5 file")
    parser.add_argument("file", help="the .tflite file that was exported from it")
    parser.add_argument(
        "--samples", metavar="FILE", required=True, help="real inputs: a .npy or .npz file"
    )


def run(args: argparse.Namespace) -> None:
    output.show(compare(model_files.load_model(args.model), args.file, read_samples(args.samples)))
