"""Cycles, flash and RAM of the C for MLPerf Tiny's int8 files, beside those of CMSIS-NN."""

import argparse
import statistics
from pathlib import Path

from benchmarks.common import print_table
from lingvo_lite.codegen.profiling import profile

FILES = ("pretrainedResnet_quant", "vww_96_int8", "kws_ref_model", "ad01_int8")
# CMSIS-NN 7.0 (commit 99f736a6), called op by op without an interpreter, at its best flags under
# arm-none-eabi-gcc 12, or on the M55 under clang 19, which is faster there. The cycles are
# estimated from the same timing tables. No package has the library, so these are recorded.
CMSIS_NN_CYCLES = {
    "cortex-m3": (71_702_824, 49_991_374, 16_636_081, 1_757_290),
    "cortex-m4": (34_893_531, 27_430_434, 8_650_443, 709_505),
    "cortex-m55": (4_663_919, 6_680_555, 1_893_494, 64_277),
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
        for name, theirs in zip(FILES, CMSIS_NN_CYCLES[cpu], strict=True):
            ours = profile(folder / f"{name}.tflite", cpu, goal)
            speeds.append(theirs / ours.cycles)
            counts = [f"{n:,}" for n in (ours.cycles, theirs, ours.flash_bytes, ours.ram_bytes)]
            rows.append((cpu, goal, name, *counts[:2], speeds[-1], *counts[2:]))
        rows.append((cpu, goal, "Geometric mean", "", "", statistics.geometric_mean(speeds)))
    print_table(["Core", "For", "File", "Cycles", "CMSIS-NN's", "Speed", "Flash", "RAM"], rows)


if __name__ == "__main__":
    main()
