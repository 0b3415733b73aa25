"""The files that a run writes, and those of the user that it must leave alone."""

import os
from collections.abc import Iterable
from pathlib import Path

from lingvo_lite import hyperparams, overwriting
from lingvo_lite.hyperparams import tree

_NAMES = ("model.keras", "model.tflite", "params.txt", "labels.txt", "checkpoint.npz")


def paths(folder: Path) -> list[Path]:
    return [folder / name for name in _NAMES]


def data_files(data: object, names: Iterable[str] = ()) -> list[overwriting.Named]:
    """Returns the files that a data source's Params name, and those of `names` in its folders."""
    leaves = tree.leaves(data) if isinstance(data, hyperparams.Params) else ()
    given = [value for _, value, _ in leaves if isinstance(value, str | os.PathLike)]
    found = [Path(path) for path in given if os.path.isfile(path)]
    for folder in filter(os.path.isdir, given):
        found += [path for name in names for path in Path(folder).rglob(name)]
    return [("a file of the data", path) for path in found]


def require_data_kept(folder: Path, data: hyperparams.Params, more_names: Iterable[str]) -> None:
    """Raises a ValueError if a run in `folder`, which also writes `more_names`, would lose data."""
    names = list(more_names)
    written = paths(folder) + [folder / name for name in names]
    overwriting.require_apart(written, data_files(data, names))
