"""Reads files with clear errors, and writes them so that a failure leaves the old one whole."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lingvo_lite.common.errors import UserError

PathLike = str | os.PathLike[str]


def path_of(given: PathLike) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise UserError(f"Got {given!r:.80}, but need the path of a file or folder.")
    return Path(given)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path of the same name, which replaces `path` if the block succeeds."""
    with _scratch(path) as scratch:
        yield scratch
        scratch.replace(Path(path).resolve())


@contextlib.contextmanager
def _scratch(path: PathLike) -> Iterator[Path]:
    require_no_special_file(path)
    target = Path(path).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(target.parent) as folder:
            yield folder / target.name
    except OSError as error:
        raise UserError(f"Cannot write '{path}': {error.strerror}. Choose another path.") from error


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yields a temporary folder inside `parent`, so that a rename can move its files there."""
    with tempfile.TemporaryDirectory(dir=parent, prefix=".writing-") as folder:
        yield Path(folder)


def require_no_special_file(path: PathLike) -> None:
    """Raises a ValueError for a pipe, a socket or a device, which other programs rely on."""
    if os.path.exists(path_of(path)) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise UserError(
            f"'{path}' is a pipe, a socket or a device, and writing would replace it. Choose the "
            "path of a regular file."
        )


def write(path: PathLike, content: bytes | str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def require_writable(path: PathLike) -> None:
    """Fails now, and not after a long job, if `path` cannot be written."""
    with _scratch(path):
        pass


def read(path: PathLike, count: int = -1) -> bytes:
    """Returns the whole file, or its first `count` bytes."""
    with _reading(path), path_of(path).open("rb") as file:
        return file.read(count)


def read_text(path: PathLike, most_bytes: int | None = None) -> str:
    with _reading(path):
        if most_bytes and (size := path_of(path).stat().st_size) > most_bytes:
            raise UserError(f"'{path}' has {size:,} bytes, and the limit is {most_bytes:,}.")
        return Path(path).read_text("utf-8-sig")


@contextlib.contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read '{path}': {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"'{path}' is no UTF-8 text: {error}. Save it as UTF-8.") from None
