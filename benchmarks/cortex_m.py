"""Instructions, flash and RAM of the C for MLPerf Tiny's int8 files, beside those of CMSIS-NN."""

import argparse
import statistics
from pathlib import Path

from benchmarks.common import print_table
from lingvo_lite.codegen.profiling import profile

FILES = ("pretrainedResnet_quant", "vww_96_int8", "kws_ref_model", "ad01_int8")
# CMSIS-NN 7.0 (commit 99f736a6), called op by op without an interpreter, at its best flags under
# arm-none-eabi-gcc 12, and counted in the same way. No package has it, so these are recorded.
CMSIS_NN_INSTRUCTIONS = {
    "cortex-m3": (41_754_582, 31_949_016, 10_528_715, 953_054),
    "cortex-m4": (28_501_616, 22_599_462, 7_222_712, 570_432),
    "cortex-m55": (4_807_440, 6_423_248, 1_781_368, 147_102),
}
BUILDS = (
    ("cortex-m4", "speed"),
    ("cortex-m4", "ram"),
    ("cortex-m55", "speed"),
    ("cortex-m3", "speed"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mlperf", type=Path, help="a folder with MLPerf Tiny's .tflite files")
    folder, rows = parser.parse_args().mlperf, []
    for cpu, goal in BUILDS:
        speeds = []
        for name, theirs in zip(FILES, CMSIS_NN_INSTRUCTIONS[cpu], strict=True):
            ours = profile(folder / f"{name}.tflite", cpu, goal)
            speeds.append(theirs / ours.instructions)
            counts = [
                f"{n:,}" for n in (ours.instructions, theirs, ours.flash_bytes, ours.ram_bytes)
            ]
            rows.append((cpu, goal, name, *counts[:2], speeds[-1], *counts[2:]))
        rows.append((cpu, goal, "Geometric mean", "", "", statistics.geometric_mean(speeds)))
    print_table(
        ["Core", "For", "File", "Instructions", "CMSIS-NN's", "Speed", "Flash", "RAM"], rows
    )


if __name__ == "__main__":
    main()
