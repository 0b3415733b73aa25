"""The time of the commands that need no TensorFlow, beside the time to import TensorFlow."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import lingvo_lite as ll
from benchmarks.common import interleaved_ms, print_table

BASELINE = "import tensorflow"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "ds_cnn.tflite")
        samples = np.random.default_rng(0).random((8, 49, 10, 1), np.float32)
        ll.export(ll.models.ds_cnn((49, 10, 1), 12).Instantiate(), file, "int8", samples)
        command = [sys.executable, "-m", "lingvo_lite_launcher"]
        programs = {
            BASELINE: [sys.executable, "-c", BASELINE],
            "--help": [*command, "--help"],
            "inspect": [*command, "inspect", file],
            "generate-c": [*command, "generate-c", file, "-o", folder],
        }
        run = functools.partial(subprocess.run, check=True, capture_output=True)
        calls = {name: functools.partial(run, words) for name, words in programs.items()}
        ms = interleaved_ms(calls, rounds=5, seconds=0)
    rows = [(name, ms[name] / 1000, ms[name] / ms[BASELINE]) for name in programs]
    print_table(["Command", "Seconds", f"Share of `{BASELINE}`"], rows)


if __name__ == "__main__":
    main()
