"""Counts the instructions that each layer of a file takes as C."""

import dataclasses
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


@dataclasses.dataclass(frozen=True)
class Profile:
    """One run on noise. Layers whose rows take turns are counted together.

    For a file that listens, `listening` has the instructions that the "features", the "model" and
    the "detector" take for a second of sound, and the sizes are those with `net_listen`.
    """

    path: str
    cpu: str
    instructions: int
    flash_bytes: int
    ram_bytes: int
    layers: list[LayerCount]
    listening: dict[str, int] | None = None


def profile(path: files.PathLike, cpu: str, optimize: str) -> Profile:
    if problem := running.missing_tools():
        raise UserError(problem)
    with tempfile.TemporaryDirectory() as folder:
        source = write_c(path, folder, "net", cpu if cpu in cores.CORES else None, optimize)[0]
        inputs = [_noise(port) for _, port in source.header.inputs]
        outputs = [_noise(port) for _, port in source.header.outputs]
        # A stream's first run also resets its states, so the second is counted.
        runs = [inputs] * (2 if source.header.states else 1)
        whole = linked = running.run(Path(folder), cpu, runs, outputs)
        each_layer = running.Marks("NET_MARK", len(source.cascades))
        marks = running.run(Path(folder), cpu, runs, outputs, marks=each_layer).marks
        a_second = None
        if source.header.listening:
            linked, a_second = _listen(Path(folder), cpu, source.header.listening.record)
    layers = [LayerCount(*names, n) for names, n in zip(source.cascade_names(), marks, strict=True)]
    sizes = linked.flash_bytes, linked.static_bytes + linked.stack_bytes
    return Profile(str(path), cpu, whole.instructions, *sizes, layers, a_second)


def _listen(
    folder: Path, cpu: str, record: SoundRecord
) -> tuple[running.Measurement, dict[str, int]]:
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
    )
    _, model, detector = measured.marks
    features = measured.instructions - model - detector
    parts = {"features": features, "model": model, "detector": detector}
    return measured, {key: round(n * mel.sample_rate / period) for key, n in parts.items()}


def _noise(port: Port) -> np.ndarray:
    """An input without a scale may be an index, so it gets values from 0 up to 1."""
    rng, shape = np.random.default_rng(0), [size or 1 for size in port.shape]
    values = rng.integers(-128, 128, shape) if port.quant else rng.random(shape)
    return values.astype(port.stored_dtype)
