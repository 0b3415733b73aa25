"""Write a TFLite file as plain C, with a header and a self-test."""

import argparse

import lingvo_lite as ll
from lingvo_lite.cli import output
from lingvo_lite.codegen.targets.cores import CORES, GOALS
from lingvo_lite.common.tables import facts_table


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a float32, int8 or int16x8 .tflite file, from any tool")
    parser.add_argument("-o", "--out", metavar="FOLDER", default=".", help="where the files go")
    parser.add_argument("--name", default="net", help="of the files and functions (default: net)")
    parser.add_argument("--cpu", choices=list(filter(None, CORES)), help="by default, portable C")
    parser.add_argument("--optimize", choices=GOALS, default="speed", help="default: speed")


def run(args: argparse.Namespace) -> None:
    result = ll.generate_c(args.file, args.out, args.name, cpu=args.cpu, optimize=args.optimize)
    source, _, test, *examples = result.files
    core = args.cpu or "any Cortex-M"
    if examples and CORES[args.cpu].has_fpu:
        core += " with an FPU"
    stack = f"{result.stack_bytes} of stack"
    facts = [
        ("Wrote", ", ".join(result.files + result.library_files)),
        ("Flash", f"at most about {result.flash_bytes:,} bytes, on {core} at -O2"),
        ("RAM", f"{result.ram_bytes:,} bytes with {stack}, and without inputs and outputs"),
        ("Checked", result.checked),
        ("Test", f"cc -std=c99 -O2 {source} {test} -lm && ./a.out"),
    ]
    facts += [
        ("Listen", f"cc -std=c99 -O2 {source} {example} -lm && ./a.out SOUND.wav")
        for example in examples
    ]
    output.show(args, result, facts_table(facts))
