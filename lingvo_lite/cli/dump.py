"""Write a model's input, weights and every layer's output into a folder."""

import argparse

from lingvo_lite.cli import inputs, output, samples
from lingvo_lite.common.tables import table
from lingvo_lite.dumps import folder, writing


def add_flags(parser: argparse.ArgumentParser) -> None:
    inputs.add_model_flags(parser, ", .tflite")
    parser.add_argument("-o", "--out", metavar="FOLDER", required=True, help="where the files go")
    parser.add_argument("--format", choices=folder.FORMATS, default="txt", help="default: txt")
    inputs.add_layout_flag(parser)
    parser.add_argument("--per-filter", action="store_true", help="a file for each output filter")


def run(args: argparse.Namespace) -> None:
    reference = inputs.reference(args)
    batch = samples.read(args, reference)
    options = args.format, args.layout, args.per_filter
    written = writing.dump(reference, args.out, batch, *options, inputs.sources(args))
    rows = [(name, "x".join(map(str, shape))) for name, shape in written]
    output.show(args, dict(written), table([f"File in {args.out}", "Shape"], [], rows))
