"""Write a TFLite file as plain C, with a header and a self-test."""

import argparse

import lingvo_lite as ll
from lingvo_lite.cli import output
from lingvo_lite.report.tables import facts_table


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a float32 or int8 .tflite file, from any tool")
    parser.add_argument("-o", "--out", metavar="FOLDER", default=".", help="where the files go")
    parser.add_argument("--name", default="net", help="of the files and functions (default: net)")


def run(args: argparse.Namespace) -> None:
    result = ll.generate_c(args.file, args.out, args.name)
    source, _, test = result.files
    facts = [
        ("Wrote", ", ".join(result.files)),
        ("RAM", f"{result.ram_bytes:,} bytes, without inputs and outputs"),
        ("Test", f"cc -std=c99 -O2 {source} {test} -lm && ./a.out"),
    ]
    output.show(args, result, facts_table(facts))
