"""Writes ops.md from the table of builtin ops. Run `python -m docs.make_ops`."""

from pathlib import Path

from lingvo_lite.tflite.builtins import BUILTINS

INTRODUCTION = """\
# Ops

This page is made from the table in `lingvo_lite/tflite/builtins.py`. A test runs the kernels that
it lists on LiteRT and on TFLite Micro.

Each column gives the types of activations for which there is a kernel. An op with no integer kernel
stays in float, and the export's report names it. A layer of your own may use builtin ops that are
not listed; those stay in float too.

| Op | LiteRT (op version) | Micro | Generated C | Scale of an integer output |
|---|---|---|---|---|
"""
PORTS = """
## Optimized ports of Micro

On a chip, Micro is built with a port's optimized kernels, and those accept less than its reference
kernels. A file for `target="micro"` avoids each limit below. The limits were found on host builds
of the ports (tflite-micro of August 2026), and Hexagon's by reading its source. No board was used.

| Op | Port | Limit | What the export writes |
|---|---|---|---|
"""


def page() -> str:
    ops, limits = [], []
    for name, rule in sorted(BUILTINS.items()):
        litert = [f"{dtype} ({version})" for dtype, (version, _) in rule.versions.items()]
        kernels = [", ".join(dtypes) or "-" for dtypes in (litert, rule.micro, rule.c)]
        ops.append(f"| {name} | {' | '.join(kernels)} | {rule.scaling.value} |\n")
        limits += [
            f"| {name} | {limit.ports} | {limit.description} | {limit.way_out} |\n"
            for limit in rule.port_limits
        ]
    return INTRODUCTION + "".join(ops) + PORTS + "".join(limits)


if __name__ == "__main__":
    Path(__file__).with_name("ops.md").write_text(page())
