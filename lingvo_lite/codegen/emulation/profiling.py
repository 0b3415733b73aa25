"""Counts the instructions that each layer of a file takes as C."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np

from lingvo_lite import files
from lingvo_lite.codegen import cores
from lingvo_lite.codegen.emulation import running
from lingvo_lite.codegen.generating import write_c
from lingvo_lite.tflite.ports import Port


@dataclasses.dataclass(frozen=True)
class LayerCount:
    layer: str
    op: str
    instructions: int


@dataclasses.dataclass(frozen=True)
class Profile:
    """One run on noise. Layers whose rows take turns are counted together."""

    path: str
    cpu: str
    instructions: int
    flash_bytes: int
    ram_bytes: int
    layers: list[LayerCount]


def profile(path: files.PathLike, cpu: str, optimize: str) -> Profile:
    if problem := running.missing_tools():
        raise ValueError(problem)
    with tempfile.TemporaryDirectory() as folder:
        source = write_c(path, folder, "net", cpu if cpu in cores.CORES else None, optimize)[1]
        inputs = [_noise(port) for _, port in source.header.inputs]
        outputs = [_noise(port) for _, port in source.header.outputs]
        # A stream's first run also resets its states, so the second is counted.
        runs = [inputs] * (2 if source.header.states else 1)
        whole = running.run(Path(folder), cpu, runs, outputs)
        marks = running.run(Path(folder), cpu, runs, outputs, with_marks=True).marks
    layers = [LayerCount(*names, n) for names, n in zip(source.stage_names(), marks, strict=True)]
    ram_bytes = whole.static_bytes + whole.stack_bytes
    return Profile(str(path), cpu, whole.instructions, whole.flash_bytes, ram_bytes, layers)


def _noise(port: Port) -> np.ndarray:
    """An input without a scale may be an index, so it gets values from 0 up to 1."""
    rng, shape = np.random.default_rng(0), [size or 1 for size in port.shape]
    values = rng.integers(-128, 128, shape) if port.quant else rng.random(shape)
    return values.astype(port.stored_dtype)
