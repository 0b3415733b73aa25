"""A folder with a file for each tensor, as `.npy` or as text that `numpy.loadtxt` reads."""

import io
import warnings
from pathlib import Path

import numpy as np

from lingvo_lite.common import files
from lingvo_lite.common.errors import UserError
from lingvo_lite.importers import model_files

LAYOUTS = ("chw", "hwc")
FORMATS = ("txt", "npy")


def arranged(x: np.ndarray, layout: str) -> np.ndarray:
    """Returns an array of `[example or filter, ..., channel]` in `layout`."""
    return np.moveaxis(x, -1, 1) if layout == "chw" and x.ndim > 2 else x


def restored(values: np.ndarray, shape: tuple[int, ...], layout: str) -> np.ndarray:
    """Returns flat values in `layout` as a channels-last array of `shape`."""
    if layout == "hwc" or len(shape) < 3:
        return values.reshape(shape)
    return np.moveaxis(values.reshape(shape[0], shape[-1], *shape[1:-1]), 1, -1)


def write(path: Path, x: np.ndarray) -> None:
    content = io.BytesIO()
    if path.suffix == ".npy":
        np.save(content, x)
    else:
        x = np.atleast_2d(x)
        for plane in x.reshape(-1, *x.shape[-2:]):
            np.savetxt(content, plane, "%.9g")
            content.write(b"\n")
    files.write(path, content.getvalue())


class Folder:
    """Reads what a program has written. Letter case in file names does not matter."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = Path(path)
        found = sorted(p for p in self.path.iterdir() if p.suffix.lower()[1:] in FORMATS)
        self._files: dict[str, Path] = {}
        for file in found:
            if (other := self._files.setdefault(file.stem.lower(), file)) != file:
                raise UserError(f"'{other}' and '{file}' stand for one tensor. Remove one.")
        self.unread = set(found)

    def read(self, stem: str) -> np.ndarray | None:
        """Returns a tensor's flattened values, from its file or from one file for each filter."""
        stem = stem.lower()
        paths = [self._files[stem]] if stem in self._files else []
        if not paths and stem.endswith(".weights"):
            while f"{stem}.{len(paths)}" in self._files:
                paths.append(self._files[f"{stem}.{len(paths)}"])
        self.unread -= set(paths)
        return np.concatenate([_read(path) for path in paths]) if paths else None


def _read(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        array = model_files.load_arrays(path)
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise UserError(f"'{path}' is no array of real numbers. Write it with numpy.save.")
        return array.astype(np.float64).ravel()
    lines = files.read_text(path).splitlines()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # An empty file is reported by its count of values.
            return np.loadtxt(lines, ndmin=1).ravel()
    except ValueError as error:
        raise UserError(
            f"'{path}' is no table of numbers: {str(error).split(';')[0]:.200}. Write rows of one "
            "length, with spaces between the values."
        ) from None
