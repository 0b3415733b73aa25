"""Writes the C files for a model."""

import dataclasses
import re
from pathlib import Path

from lingvo_lite import files
from lingvo_lite.codegen.cores import CORES
from lingvo_lite.codegen.header import Header
from lingvo_lite.codegen.self_test import self_test
from lingvo_lite.codegen.source import Source, require_kernels
from lingvo_lite.tflite.flatbuffer import ModelFile

GOALS = ("speed", "ram")


@dataclasses.dataclass(frozen=True)
class Generated:
    """The result of `generate_c`.

    Attributes:
        files: The source, the header and the self-test.
        ram_bytes: The static memory, states included. The caller holds inputs and outputs.
    """

    files: list[str]
    ram_bytes: int


def generate_c(
    tflite_path: files.PathLike,
    folder: files.PathLike,
    name: str = "net",
    *,
    cpu: str | None = None,
    optimize: str = "speed",
) -> Generated:
    """Writes a float32 or int8 TFLite file as C99: `<name>.c`, `<name>.h` and `<name>_test.c`.

    The code needs only the C library, and no heap. Integer results are TFLite Micro's, bit for
    bit, and within one quantization step after softmax, sigmoid or tanh.

    Raises:
        ValueError: Naming the op and its layer, for one that has no kernel here.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
        raise ValueError(f"name={name!r:.80} must be a C identifier that starts with a letter.")
    for key, value, choices in (("cpu", cpu, list(CORES)), ("optimize", optimize, GOALS)):
        if value not in choices:
            raise ValueError(f"{key}={value!r:.80} is unknown. Use one of {list(choices)}.")
    content, folder = files.read(tflite_path), files.path_of(folder)
    file = ModelFile(content, f"'{tflite_path}'")
    file.require_fixed_sizes("C")
    require_kernels(file)
    header = Header(file, name)
    test = self_test(name, content, file.source, header.states)  # This also validates the file.
    source = Source(file, header, CORES[cpu], optimize == "ram")
    texts = {".c": source.text(), ".h": header.text(source.ram_bytes), "_test.c": test}
    paths = [str(Path(folder, name + ending)) for ending in texts]
    for path, text in zip(paths, texts.values(), strict=True):
        files.write(path, text)
    return Generated(paths, source.ram_bytes)
