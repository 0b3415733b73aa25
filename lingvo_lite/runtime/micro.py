"""Runs files on TFLite Micro, and measures their arena."""

import functools
import importlib
import math
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lingvo_lite.tflite.flatbuffer import ModelFile

KERNELS = "Micro's reference kernels on a 64-bit host; optimized ones add scratch buffers"
_TRIAL = Path(__file__).with_name("micro_trial.py")


def runtime() -> Any:
    try:
        return importlib.import_module("tflite_micro.python.tflite_micro.runtime")
    except ImportError:
        raise ValueError(
            "TFLite Micro is not installed. Run: pip install --pre tflite-micro"
        ) from None


class Micro:
    """The counterpart of `litert.LiteRT`."""

    def __init__(self, content: bytes, file: ModelFile) -> None:
        file.require_fixed_sizes("TFLite Micro")
        interpreter, self._content, self._file = runtime().Interpreter, content, file
        computed = [index for index in range(len(file.main.tensors)) if file.raw(index) is None]
        elements = sum(math.prod(file.shape(index)) for index in computed)
        self._ample = (1 << 20) + 2 * len(content) + 8 * elements
        used, messages = _trial(content, [self._ample])
        if not used:
            raise _refusal(file, messages)
        self._used = -(-used[0] // 16) * 16
        self._interpreter = interpreter.from_bytes(content, arena_size=self._ample)

    @functools.cached_property
    def arena_bytes(self) -> int:
        """The smallest of the sizes tried in which the file allocates and runs."""
        # Preparing an op takes some memory for a moment, which Micro's own count leaves out.
        margins = [1 << power for power in range(20, 3, -1)]
        sizes = [self._used + margin for margin in (*margins, 0)]
        passed = len(_trial(self._content, sizes)[0])
        return sizes[passed - 1] if passed else self._ample

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            for index, x in enumerate(inputs):
                self._interpreter.set_input(np.array(x, order="C"), index)
            self._interpreter.invoke()
        except (RuntimeError, ValueError) as error:
            shapes = [x.shape for x in inputs]
            raise ValueError(f"Micro cannot run {self._file.source} on {shapes}: {error}") from None
        return [self._interpreter.get_output(i) for i in range(len(self._file.main.outputs))]

    def invoke(self) -> None:
        self._interpreter.invoke()


def _trial(content: bytes, sizes: Sequence[int]) -> tuple[list[int], str]:
    """Returns the bytes that Micro used in each arena until one failed, and what it printed."""
    words = [sys.executable, "-c", _TRIAL.read_text(), *map(str, sizes)]
    done = subprocess.run(words, input=content, capture_output=True)
    messages = (done.stderr + done.stdout).decode(errors="replace")
    return list(map(int, re.findall(r"Arena allocation total (\d+)", messages))), messages


def _refusal(file: ModelFile, messages: str) -> ValueError:
    missing = re.search(r"opcode '(\w+)'", messages)
    failed = re.search(r"Node \w+ \(number (\d+)\)", messages)
    cause = messages.strip().partition("\n")[0].strip() or "the runtime aborted"
    operators = [op for op in file.operators if missing and file.op_name(op) == missing[1]]
    operators += file.operators[int(failed[1]) :] if failed else []
    if operators:
        layer = file.name(operators[0].outputs[0]).partition(":")[0]
        problem = "Micro has no such op" if missing else cause
        cause = f"layer {layer!r} needs {file.op_name(operators[0])}, and {problem}"
    return ValueError(
        f"{file.source} does not run on TFLite Micro: {cause}. Replace that layer, or use "
        "another precision, or LiteRT."
    )
