"""Time TFLite files side by side, on one thread."""

import argparse

from lingvo_lite import files
from lingvo_lite.cli import output
from lingvo_lite.report.tables import table
from lingvo_lite.runtime import timing
from lingvo_lite.runtime.runner import RUNTIMES, LoadedFile


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help=".tflite files, from any tool")
    parser.add_argument("--runtime", choices=RUNTIMES, default="litert", help="default: litert")


def run(args: argparse.Namespace) -> None:
    contents = [files.read(path) for path in args.files]
    loaded = [
        LoadedFile(c, f"'{path}'", runtime=args.runtime, time_limit="auto")
        for c, path in zip(contents, args.files, strict=True)
    ]
    for file in loaded:
        file.run_once(file.noise())
    times = timing.interleaved_ms([file.engine for file in loaded])
    rows = [
        (path, f"{len(content):,}", f"{ms:.3g}", f"{times[0] / ms:.2f}")
        for path, content, ms in zip(args.files, contents, times, strict=True)
    ]
    data = [
        {"path": path, "size_bytes": len(content), "latency_ms": ms}
        for path, content, ms in zip(args.files, contents, times, strict=True)
    ]
    output.show(args, data, table(["File"], ["Bytes", "ms a run", "Speed against the first"], rows))
