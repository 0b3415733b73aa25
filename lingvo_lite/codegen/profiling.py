"""Counts the instructions that each layer of a file takes as C, and estimates its cycles."""

import dataclasses
import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np

from lingvo_lite.codegen.emulation import running
from lingvo_lite.codegen.generate import write_c
from lingvo_lite.codegen.targets import cores
from lingvo_lite.common import files
from lingvo_lite.common.errors import UserError
from lingvo_lite.sound.record import SoundRecord
from lingvo_lite.tflite.ports import Port


@dataclasses.dataclass(frozen=True)
class LayerCount:
    layer: str
    op: str
    instructions: int
    cycles: int | None


@dataclasses.dataclass(frozen=True)
class Profile:
    """One run on noise. Layers whose rows take turns are counted together.

    Cycles are estimates for memory without wait states, or None for a core without a model.

    For a file that listens, `listening` has the instructions that the "features", the "model" and
    the "detector" take for a second of sound, and the sizes are those with `net_listen`.
    `listening_cycles` has the cycles of the same parts.
    """

    path: str
    cpu: str
    instructions: int
    cycles: int | None
    flash_bytes: int
    ram_bytes: int
    layers: list[LayerCount]
    listening: dict[str, int] | None = None
    listening_cycles: dict[str, int] | None = None


def profile(path: files.PathLike, cpu: str, optimize: str) -> Profile:
    if problem := running.missing_tools():
        raise UserError(problem)
    with tempfile.TemporaryDirectory() as folder:
        source = write_c(path, folder, "net", cpu if cpu in cores.CORES else None, optimize)[0]
        inputs = [_noise(port) for _, port in source.header.inputs]
        outputs = [_noise(port) for _, port in source.header.outputs]
        # A stream's first run also resets its states, so the second is counted.
        runs = [inputs] * (2 if source.header.states else 1)
        run = functools.partial(running.run, Path(folder), cpu, estimates_cycles=True)
        whole = linked = run(runs, outputs)
        marked = run(runs, outputs, marks=running.Marks("NET_MARK", len(source.cascades)))
        a_second: list[dict[str, int] | None] = []
        if source.header.listening:
            linked, a_second = _listen(Path(folder), cpu, source.header.listening.record)
    counts = itertools.zip_longest(marked.marks, marked.cycles[:-1])
    layers = [
        LayerCount(*names, *count)
        for names, count in zip(source.cascade_names(), counts, strict=True)
    ]
    sizes = linked.flash_bytes, linked.static_bytes + linked.stack_bytes
    cycles = sum(whole.cycles) or None
    return Profile(str(path), cpu, whole.instructions, cycles, *sizes, layers, *a_second)


def _listen(
    folder: Path, cpu: str, record: SoundRecord
) -> tuple[running.Measurement, list[dict[str, int] | None]]:
    """Gives `net_listen` chunks that each bring one run of the model, and counts the last."""
    mel = record.features
    period = record.detector.frames_per_run * mel.frame_step
    shape = mel.frame_length // period + 3, 1, period
    chunks = np.random.default_rng(0).integers(-3000, 3000, shape, np.int16)
    measured = running.run(
        folder,
        cpu,
        list(map(list, chunks)),
        [],
        marks=running.Marks("NET_LISTEN_MARK", 3),
        call=f"net_listen({{0}}, {period})",
        estimates_cycles=True,
    )

    def a_second(total: int, marks: list[int]) -> dict[str, int]:
        model, detector = marks[1:3]
        parts = {"features": total - model - detector, "model": model, "detector": detector}
        return {key: round(n * mel.sample_rate / period) for key, n in parts.items()}

    cycles = a_second(sum(measured.cycles), measured.cycles) if measured.cycles else None
    return measured, [a_second(measured.instructions, measured.marks), cycles]


def _noise(port: Port) -> np.ndarray:
    """An input without a scale may be an index, so it gets values from 0 up to 1."""
    rng, shape = np.random.default_rng(0), [size or 1 for size in port.shape]
    values = rng.integers(-128, 128, shape) if port.quant else rng.random(shape)
    return values.astype(port.stored_dtype)
