"""Generated C beside TFLite Micro: agreement, speed and RAM on MLPerf Tiny's int8 files."""

import argparse
import ctypes
import functools
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import lingvo_lite as ll
from benchmarks.common import interleaved_ms, print_table
from lingvo_lite.runtime.runner import LoadedFile

FILES = ("pretrainedResnet_quant", "vww_96_int8", "kws_ref_model", "ad01_int8")
FLAGS = ("-std=c99", "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC")


def measure(path: Path, folder: Path) -> list:
    ram = ll.generate_c(path, folder).ram_bytes
    subprocess.run(["gcc", *FLAGS, "net.c", "-o", f"{path.stem}.so"], cwd=folder, check=True)
    micro = LoadedFile(path.read_bytes(), path.name, runtime="micro")
    x, y = (
        np.zeros(micro.file.shape(side[0]), np.int8)
        for side in (micro.file.main.inputs, micro.file.main.outputs)
    )
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (x, y)]
    run = functools.partial(ctypes.CDLL(str(folder / f"{path.stem}.so")).net_run, *pointers)
    rng, worst = np.random.default_rng(0), 0
    for _ in range(100):
        x[:] = rng.integers(-128, 128, x.shape)
        run()
        worst = max(worst, np.abs(micro.engine([x])[0].astype(int) - y).max())
    ms = interleaved_ms({"c": run, "micro": micro.engine}, seconds=0.1)
    sizes = (f"{size:,}" for size in (ram + x.size + y.size, micro.engine.arena_bytes))
    return [path.stem, worst, ms["c"], ms["micro"], ms["micro"] / ms["c"], *sizes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mlperf", type=Path, help="a folder with MLPerf Tiny's .tflite files")
    source = parser.parse_args().mlperf
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(source / f"{name}.tflite", Path(folder)) for name in FILES]
    rows.append(["Geometric mean", "", "", "", statistics.geometric_mean(row[4] for row in rows)])
    print_table(["File", "Most steps off", "ms", "Micro, ms", "Speed", "RAM", "Micro's"], rows)


if __name__ == "__main__":
    main()
