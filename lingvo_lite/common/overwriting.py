"""Refuses, before any work is done, an output path that would destroy one of the user's files."""

import os
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from lingvo_lite.common import files
from lingvo_lite.common.errors import UserError

Named = tuple[str, files.PathLike | None]
"""What a message calls a file, such as "the model", and its path if it was given."""

_SIGNATURES = {
    b"PK\x03\x04": "a saved Keras model, or another zip archive",
    b"\x89HDF\r\n\x1a\n": "a saved Keras model or its weights",
    b"\x93NUMPY": "a saved NumPy array",
}
# Most of these formats begin with nothing that identifies them.
_MODEL_SUFFIXES = (
    *(".keras", ".h5", ".hdf5", ".pb", ".onnx", ".index", ".data-00000-of-00001"),
    *(".caffemodel", ".prototxt", ".prototxt.txt"),
)
_SEAL = "/* Written by lingvo_lite as {}. The checksum {:08x} shows later edits. */"
GENERATED_C, MICRO_HEADER = "generated C", "a header for TFLite Micro"
# How each kind of C began in the releases that wrote no checksum.
_UNSEALED = {
    GENERATED_C: rb"/\* (Written by lingvo_lite\. |Holds \w+_run to a run of the same model on "
    rb"|An example: prints the keywords that \w+_listen hears)",
    MICRO_HEADER: rb"/\* A model for TFLite Micro, written by lingvo_lite\. ",
}


def require_apart(outputs: Iterable[files.PathLike | None], others: Iterable[Named]) -> None:
    """Raises a ValueError if an output is one of `others`, under any name or through a link."""
    taken = {_identity(path): (role, path) for role, path in others if path}
    for output in filter(None, outputs):
        if found := taken.get(_identity(output)):
            role, path = found
            alias = "" if Path(path) == Path(output) else f" ('{path}')"
            raise UserError(
                f"'{output}' is {role} itself{alias}, and writing would destroy it. Choose another "
                "path for the output."
            )


def require_no_saved_model(output: files.PathLike) -> None:
    """Raises a ValueError if `output` holds a model or arrays, which no export can make again."""
    files.require_no_special_file(output)
    if held := _saved_kind(Path(os.path.realpath(files.path_of(output)))):
        raise UserError(
            f"'{output}' is {held}, which an export does not replace. Choose another path, or "
            "remove it first."
        )


def seal(kind: str, pieces: Sequence[str]) -> str:
    """Returns the first line for a C file, by which `require_own_c` will know it."""
    return _SEAL.format(kind, _checksum(piece.encode() for piece in pieces))


def require_own_c(kind: str, output: files.PathLike) -> None:
    """Raises a ValueError unless `output` is new, empty, or unedited C of this kind."""
    files.require_no_special_file(output)
    content = files.read(output) if os.path.exists(output) else b""
    first_line, _, rest = content.partition(b"\n")
    is_intact = first_line.strip() == _SEAL.format(kind, _checksum([rest])).encode()
    if content and not is_intact and not re.match(_UNSEALED[kind], content):
        was_ours = first_line.startswith(_SEAL.format(kind, 0).partition(".")[0].encode())
        problem = "was edited since it was written" if was_ours else "was not written"
        raise UserError(
            f"'{output}' {problem} by lingvo_lite as {kind}, and replacing it would lose what it "
            "holds. Choose another folder or name, or move that file away."
        )


def _checksum(pieces: Iterable[bytes]) -> int:
    """Ignores white space, because Git and editors change the ends of lines on their own."""
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece.translate(None, b" \t\r\n"), checksum)
    return checksum


def _identity(path: files.PathLike) -> object:
    """Returns what all the names of one file have in common, even before it exists."""
    real = os.path.realpath(files.path_of(path))
    try:
        status = os.stat(real)
    except OSError:
        return real
    return (status.st_dev, status.st_ino) if status.st_ino else real


def _saved_kind(path: Path) -> str | None:
    if os.path.isdir(path):
        return "a folder"
    start = files.read(path, 8) if os.path.isfile(path) else b""
    if not start or start[4:] == b"TFL3":
        return None
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            return kind
    return "a saved model" if path.name.lower().endswith(_MODEL_SUFFIXES) else None
