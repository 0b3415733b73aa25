"""Writes the C files for a model."""

import contextlib
import dataclasses
import re
from pathlib import Path

import numpy as np

from lingvo_lite import files, overwriting
from lingvo_lite.codegen.cores import CORES, GOALS
from lingvo_lite.codegen.header import Header
from lingvo_lite.codegen.self_test import self_test
from lingvo_lite.codegen.source import Source, require_kernels
from lingvo_lite.codegen.variables import make_states
from lingvo_lite.tflite.flatbuffer import ModelFile


@dataclasses.dataclass(frozen=True)
class Generated:
    """The result of `generate_c`.

    The sizes of the code and the stack are upper estimates for a Cortex-M at -O2. All other sizes
    are exact.

    Attributes:
        files: The paths of the source, the header, the self-test and any example program.
        ram_bytes: The static memory, the states and the stack. It does not include your own
            arrays for the inputs and outputs.
        flash_bytes: The constants and the code.
        stack_bytes: The part of `ram_bytes` that is stack.
    """

    files: list[str]
    ram_bytes: int
    flash_bytes: int
    stack_bytes: int


def generate_c(
    tflite_path: files.PathLike,
    folder: files.PathLike,
    name: str = "net",
    *,
    cpu: str | None = None,
    optimize: str = "speed",
) -> Generated:
    """Writes a TFLite file as C99: `<name>.c`, `<name>.h` and `<name>_test.c`.

    The code needs only the C library, and no heap. Integer results equal TFLite Micro's bit for
    bit, except for the few ops that the manual lists under "Generated C".

    The file of a sound experiment also gets `<name>_listen`, which hears keywords in PCM samples,
    and `examples/<name>_wav.c`, a program that gives it a WAV file.

    Args:
        tflite_path: A float32, int8 or int16x8 file, from any tool.
        folder: The folder in which the files are written.
        name: The name of the files, which is also the prefix of the C functions.
        cpu: "cortex-m4", "cortex-m7", "cortex-m33" or "cortex-m55", for kernels in that processor's
            assembly. The source still builds for any other processor. None gives portable C.
        optimize: "speed", or "ram" to save memory by running layers a few rows at a time.

    Raises:
        ValueError: If an op cannot be written as C. The message names the op and its layer.
    """
    paths, source = write_c(tflite_path, folder, name, cpu, optimize)
    return Generated(paths, source.ram_bytes, source.flash_bytes, source.stack_bytes)


def write_c(
    tflite_path: files.PathLike, folder: files.PathLike, name: str, cpu: str | None, optimize: str
) -> tuple[list[str], Source]:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
        raise ValueError(f"name={name!r:.80} must be a C identifier that starts with a letter.")
    require_choices(cpu, optimize)
    content, folder = files.read(tflite_path), files.path_of(folder)
    file = ModelFile(content, f"'{tflite_path}'")
    first_states, header = _prepare(file, name)
    # The runtime that records the self-test also validates the file.
    test = self_test(
        name, content, file.source, header.states - len(first_states), header.is_streaming
    )
    source = Source(file, header, CORES[cpu], optimize == "ram", first_states)
    parts = source.parts()
    texts = {
        f"{name}.c": parts,
        f"{name}.h": [header.text(source.static_bytes, source.stack_bytes)],
        f"{name}_test.c": [test],
    }
    if header.listening:
        # In a folder of its own, its `main` does not meet the self-test's in `cc *.c`.
        texts[f"examples/{name}_wav.c"] = [header.listening.example()]
    paths = [str(Path(folder, path)) for path in texts]
    overwriting.require_apart(paths, [("the model", tflite_path)])
    for path in paths:
        overwriting.require_own_c(overwriting.GENERATED_C, path)
    with contextlib.ExitStack() as stack:  # No file is replaced until all are written.
        for path, pieces in zip(paths, texts.values(), strict=True):
            with stack.enter_context(files.replacing(path)).open("w", encoding="ascii") as output:
                seal = overwriting.seal(overwriting.GENERATED_C, pieces)
                print(seal, *pieces, sep="\n", end="", file=output)
    return paths, source


def footprint(file: ModelFile, cpu: str | None, optimize: str) -> tuple[int, int]:
    """Returns the flash and the RAM of the C for one of our own files, without writing it."""
    first_states, header = _prepare(file, "net")
    source = Source(file, header, CORES[cpu], optimize == "ram", first_states)
    source.parts()
    return source.flash_bytes, source.ram_bytes


def require_choices(cpu: str | None, optimize: str) -> None:
    for key, value, choices in (("cpu", cpu, list(CORES)), ("optimize", optimize, GOALS)):
        if value not in choices:
            raise ValueError(f"{key}={value!r:.80} is unknown. Use one of {list(choices)}.")


def _prepare(file: ModelFile, name: str) -> tuple[list[np.ndarray | None], Header]:
    """Makes the file's variables states, and returns their first values and the header."""
    file.require_fixed_sizes("C")
    first_states = make_states(file)
    require_kernels(file)
    return first_states, Header(file, name, len(first_states))
