"""Time TFLite files side by side, or count their instructions on a Cortex-M."""

import argparse
import os

from lingvo_lite.cli import output
from lingvo_lite.codegen import emulation
from lingvo_lite.codegen.profiling import profile
from lingvo_lite.codegen.targets.cores import GOALS
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.tables import facts_table, table
from lingvo_lite.runtime import timing
from lingvo_lite.runtime.runner import RUNTIMES, LoadedFile


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help=".tflite files, from any tool")
    parser.add_argument("--runtime", choices=RUNTIMES, default="litert", help="default: litert")
    parser.add_argument(
        "--threads", type=int, default=1, metavar="N", help="for LiteRT (default: 1)"
    )
    parser.add_argument(
        "--cpu", choices=list(emulation.CORES), help="count the instructions of the C under QEMU"
    )
    parser.add_argument("--optimize", choices=GOALS, default="speed", help="of the C, with --cpu")


def run(args: argparse.Namespace) -> None:
    if args.cpu:
        _count(args)
    else:
        _time(args)


def _count(args: argparse.Namespace) -> None:
    if args.threads != 1:
        raise UserError(f"--threads {args.threads} is for LiteRT. Leave it out with --cpu.")
    profiles = [profile(path, args.cpu, args.optimize) for path in args.files]
    shown: list[object] = []
    for found in profiles:
        total = found.instructions
        rows = [
            (f"{x.layer:.50}", x.op, f"{x.instructions:,}", f"{x.instructions / total:.1%}")
            for x in found.layers
        ]
        facts = [
            ("File", f"{found.path}, as C for the {found.cpu}"),
            ("Instructions", f"{total:,} a run. A chip takes more cycles than that."),
            ("Flash", f"{found.flash_bytes:,} bytes"),
            ("RAM", f"{found.ram_bytes:,} bytes with the stack, and without inputs and outputs"),
        ]
        shown += [
            table(["Layer", "Op"], ["Instructions", "Share"], rows),
            "",
            facts_table(facts),
            "",
        ]
        if found.listening:
            parts = {**found.listening, "total": sum(found.listening.values())}
            counts = [(part, f"{count:,}") for part, count in parts.items()]
            shown += [table(["net_listen"], ["Instructions for a second of sound"], counts), ""]
    output.show(args, profiles, *shown[:-1])


def _time(args: argparse.Namespace) -> None:
    options = {"runtime": args.runtime, "time_limit": "auto", "threads": args.threads}
    loaded = [LoadedFile.read(path, **options) for path in args.files]
    sizes = [os.path.getsize(path) for path in args.files]
    for file in loaded:
        file.run_once(file.noise())
    times = timing.interleaved_ms([file.engine for file in loaded])
    rows = [
        (path, f"{size:,}", f"{ms:.3g}", f"{times[0] / ms:.2f}")
        for path, size, ms in zip(args.files, sizes, times, strict=True)
    ]
    data = [
        {"path": path, "size_bytes": size, "latency_ms": ms, "threads": args.threads}
        for path, size, ms in zip(args.files, sizes, times, strict=True)
    ]
    heading = "ms a run" if args.threads == 1 else f"ms a run on {args.threads} threads"
    output.show(args, data, table(["File"], ["Bytes", heading, "Speed against the first"], rows))
