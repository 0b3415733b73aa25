"""Writes ops.md from the table of builtin ops. Run `python -m docs.make_ops`."""

from pathlib import Path

from lingvo_lite.tflite.builtins import BUILTINS

INTRODUCTION = """\
# Ops

<!-- Written by make_ops.py from lingvo_lite/tflite/builtins.py. -->

A `.tflite` file is a list of TFLite's *builtin ops*. A runtime can run an op only if it has a
*kernel* for it, which is the code that computes the op for one type of activations. The table lists
those types for LiteRT, for [TFLite Micro](devices.md) and for the [generated C](generated_c.md). A
test runs the listed kernels on LiteRT and on Micro.

In an integer file, an op without an integer kernel stays in float, and the export's report names
it. A layer of your own may use builtin ops that are not listed. Those stay in float too.

The last column says what an integer kernel demands of the [scales](quantization.md#terms). Its
output may have any scale, must have the same scale as its input, or has a fixed scale that TFLite
prescribes. A comparison needs inputs whose scales are below 1.

| Op | LiteRT (op version) | Micro | Generated C | Scale of an integer output |
|---|---|---|---|---|
"""
PORTS = """
## Optimized ports of Micro

On a real chip, Micro is usually built with a *port*, which is a set of kernels optimized for that
chip. A port supports fewer cases than Micro's reference kernels. A file that is exported with
`target="micro"` avoids every limit below.

The limits are those of tflite-micro and esp-tflite-micro of August 2026, and of CMSIS-NN of July
2026. They were found by reading the ports' source, and by running their C on a desktop computer or
under QEMU. ESP-NN's assembly was not read, and no board was used.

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
