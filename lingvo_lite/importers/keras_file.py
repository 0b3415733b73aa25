"""Finds the config, the weights and the release of Keras in each kind of file that it writes."""

import contextlib
import dataclasses
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Literal

import h5py

from lingvo_lite.common import files
from lingvo_lite.common.errors import UserError

MOST_CONFIG_BYTES = 32 * 2**20
MOST_WEIGHT_BYTES = 4 * 2**30
CONFIG_MEMBER, WEIGHTS_MEMBER = "config.json", "model.weights.h5"
FETCH_AGAIN = "is cut short or damaged. Copy or download it again"

_HDF5, _ZIP = b"\x89HDF", b"PK\x03\x04"


@dataclasses.dataclass(frozen=True)
class KerasFile:
    kind: Literal["keras", "h5", "json"]
    version: str
    config: str
    """The model's layers and their connections, as JSON."""
    weights: files.PathLike
    """The file that holds the weights. Only a JSON file needs a second one."""

    @property
    def release(self) -> tuple[int, ...]:
        """The major and the minor version."""
        return tuple(map(int, re.findall(r"\d{1,9}", self.version)[:2]))

    @contextlib.contextmanager
    def open_weights(self) -> Iterator[h5py.File]:
        source: files.PathLike | io.BytesIO = self.weights
        if self.kind == "keras":
            with zipfile.ZipFile(self.weights) as archive:
                source = io.BytesIO(archive.read(WEIGHTS_MEMBER))
        with h5py.File(source, "r") as file:
            yield file


def text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def find(path: files.PathLike, weights: files.PathLike | None) -> KerasFile:
    """Goes by the file's content, and refuses whatever is no whole model."""
    given = files.path_of(path)
    if given.suffix == ".index" or given.suffix.startswith(".data-0"):
        raise UserError(
            f"'{path}' is a TensorFlow checkpoint, which has only weights. In Keras 2 (pip install "
            "tf-keras), build the model, call its load_weights, and then model.save."
        )
    start = _start(path)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        found = _from_json(path, weights)
    elif start.startswith(_HDF5):
        found = _from_hdf5(path)
    elif start.startswith(_ZIP):
        found = _from_zip(path)
    elif given.suffix.lower() in (".keras", ".h5", ".hdf5"):
        raise UserError(f"'{path}' does not begin like a Keras file, so it {FETCH_AGAIN}.")
    else:
        raise UserError(f"'{path}' must be a whole Keras model, named *.keras or *.h5.")
    if weights is not None and found.kind != "json":
        raise UserError(f"'{path}' has its own weights. Leave out '{weights}'.")
    if found.version.startswith(("0.", "1.")):
        raise UserError(
            f"'{path}' is from Keras {found.version}. Load and save it with Keras 2.2 first."
        )
    return found


def _start(path: files.PathLike) -> bytes:
    start = files.read(path, 64)
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"'{path}' is only a pointer of Git LFS. Fetch the model: git lfs pull.")
    return start


def _require_at_most(path: files.PathLike, what: str, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"'{path}' has {size:,} bytes of {what}, and the limit is {limit:,}.")


def _from_hdf5(path: files.PathLike) -> KerasFile:
    try:
        with h5py.File(path, "r") as file:
            config = text(file.attrs.get("model_config", ""))
            version = text(file.attrs.get("keras_version", "2"))
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"'{path}' {FETCH_AGAIN}. HDF5 says: {error}") from None
    if not config:
        raise UserError(
            f"'{path}' has only weights or other arrays, and no model. If a JSON file came with "
            "it, give that as the model, and this file as --weights (weights= in Python). If not, "
            "build the model in the Keras that wrote the file, call its load_weights, and then "
            "model.save."
        )
    _require_at_most(path, "config", len(config), MOST_CONFIG_BYTES)
    return KerasFile("h5", version, config, path)


def _from_zip(path: files.PathLike) -> KerasFile:
    try:
        with zipfile.ZipFile(path) as archive:
            with archive.open("metadata.json") as member:
                version = str(json.loads(member.read(2**16))["keras_version"])
            config_size = archive.getinfo(CONFIG_MEMBER).file_size
            _require_at_most(path, "config", config_size, MOST_CONFIG_BYTES)
            size = sum(member.file_size for member in archive.infolist())
            _require_at_most(path, "weights", size, MOST_WEIGHT_BYTES)
            return KerasFile("keras", version, archive.read(CONFIG_MEMBER).decode(), path)
    except UserError:
        raise
    except KeyError:
        raise UserError(
            f"'{path}' is a zip archive, but no Keras model. If it has one inside, unpack that."
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, TypeError, ValueError):
        raise UserError(f"'{path}' {FETCH_AGAIN}.") from None


def _from_json(path: files.PathLike, weights: files.PathLike | None) -> KerasFile:
    config = files.read_text(path, MOST_CONFIG_BYTES)
    try:
        entry = json.loads(config)
    except (ValueError, RecursionError):
        raise UserError(f"'{path}' is no valid JSON, so it {FETCH_AGAIN}.") from None
    if not {"class_name", "config"} <= set(entry):
        raise UserError(f"'{path}' must be a whole Keras model, or what model.to_json() returns.")
    if weights is None:
        raise UserError(
            f"'{path}' describes a model, but has no weights. Give the .h5 file that "
            "model.save_weights wrote as --weights (weights= in Python)."
        )
    if not _start(weights).startswith(_HDF5):
        raise UserError(f"'{weights}' is no HDF5 file. Give the one that model.save_weights wrote.")
    return KerasFile("json", str(entry.get("keras_version") or _guess(config)), config, weights)


def _guess(config: str) -> str:
    """Keras 3 does not state its version in a JSON file, but the form narrows it down."""
    if '"batch_input_shape"' in config:
        return "2"
    if '"DTypePolicy"' not in config:
        return "3.3"
    return "3.10"  # No later release needs more changes than this one.
