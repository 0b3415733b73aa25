"""Show a TFLite file's inputs, outputs and ops."""

import argparse

import rich.box
import rich.table

from lingvo_lite import files
from lingvo_lite.cli import output
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.report import facts_table, summary_rows
from lingvo_lite.tflite.summary import Summary


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a .tflite file, from any tool")


def run(args: argparse.Namespace) -> None:
    content = files.read(args.file)
    summary = Summary.of(ModelFile(content, f"'{args.file}'"))
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Layer", "Op", "Output", "Type"):
        table.add_column(heading, overflow="fold", max_width=60)
    for heading in ("MACs", "Weight bytes"):
        table.add_column(heading, justify="right")
    for op in summary.operators:
        counts = (f"{count:,}" if count else "" for count in (op.macs, op.weight_bytes))
        table.add_row(op.layer, op.op, "x".join(map(str, op.shape)), op.dtype, *counts)
    facts = [("File", args.file), ("Size", f"{len(content):,} bytes"), *summary_rows(summary)]
    output.show(table, facts_table(facts))
