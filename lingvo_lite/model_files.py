"""Opens the files that users bring: Keras models, arrays and their own Python modules."""

import importlib.util
import io
import re
import sys
import traceback
import types
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from lingvo_lite import files, mistakes

if TYPE_CHECKING:
    import keras

T = TypeVar("T")

_KERNEL_KEYS = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
# Keras 2 saved these arguments although they did nothing, and Keras 3 refuses them.
_UNUSED_IN_KERAS_2 = {
    "Conv1DTranspose": ("groups",),
    "Conv2DTranspose": ("groups",),
    "DepthwiseConv1D": _KERNEL_KEYS,
    "DepthwiseConv2D": _KERNEL_KEYS,
    "SeparableConv1D": _KERNEL_KEYS,
    "SeparableConv2D": _KERNEL_KEYS,
    "SpatialDropout1D": ("noise_shape",),
    "SpatialDropout2D": ("noise_shape",),
}


def load_model(path: files.PathLike) -> "keras.Model":
    """Returns the model in a `.keras` or `.h5` file, Keras 2's too. Runs no code from it."""
    suffix = Path(path).suffix
    if not Path(path).exists():
        raise ValueError(f"There is no file '{path}'. Check the path.")
    if suffix not in (".keras", ".h5", ".hdf5"):
        raise ValueError(f"'{path}' must be a whole Keras model, named *.keras or *.h5.")
    import keras  # It loads slowly, and the other readers here do without it.

    readers = {} if suffix == ".keras" else _keras_2_readers()
    try:
        return keras.models.load_model(path, readers, compile=False, safe_mode=True)
    except Exception as error:  # A damaged file fails in the way of whichever library reads it.
        while error.__context__ and "could not be deserialized" in str(error):
            error = error.__context__  # type: ignore[assignment]
        if mistakes.is_bug_in_callee(error):
            raise
        cause = re.split(r"\s*Full object config|\n\n", str(error))[0]
        raise ValueError(
            f"Cannot load '{path}' as a Keras model: {cause:.400}\nIf it has layers of your own, "
            "name their module with --plugin, or load it in Python and call ll.export."
        ) from None


def _keras_2_readers() -> dict[str, type]:
    import keras

    def reader(name: str, unused: tuple[str, ...]) -> type:
        def from_config(config: dict[str, Any]) -> keras.layers.Layer:
            kept = {key: value for key, value in config.items() if key not in unused}
            return getattr(keras.layers, name).from_config(kept)

        return type(name, (), {"from_config": staticmethod(from_config)})

    return {name: reader(name, unused) for name, unused in _UNUSED_IN_KERAS_2.items()}


def load_arrays(path: files.PathLike) -> np.ndarray | dict[str, np.ndarray]:
    """Returns the array of a `.npy` file, or a dict of the arrays of an `.npz` file."""
    content = io.BytesIO(files.read(path))
    try:
        loaded = np.load(content, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile):
        raise ValueError(
            f"'{path}' holds no plain NumPy arrays. Write it with numpy.save or numpy.savez."
        ) from None


def import_file(path: files.PathLike) -> types.ModuleType:
    """Runs a Python file that the user named. It can import the files beside it."""
    source = Path(path).resolve()
    spec = importlib.util.spec_from_file_location(source.stem, source)
    if not source.is_file() or spec is None or spec.loader is None:
        raise ValueError(f"There is no Python file '{path}'. Check the path.")
    module, loader = importlib.util.module_from_spec(spec), spec.loader
    sys.path.append(str(source.parent))
    sys.modules.setdefault(source.stem, module)
    blaming(path, loader.exec_module, module)
    return module


def blaming(path: files.PathLike, function: Callable[..., T], *arguments: object) -> T:
    """Returns `function(*arguments)`. A mistake becomes a message with its line in `path`."""
    try:
        return function(*arguments)
    except Exception as error:
        if mistakes.is_bug_in_callee(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == Path(path).resolve()]
        where = f", line {lines[-1]}" if lines else ""
        raise ValueError(f"'{path}'{where}: {str(error) or type(error).__name__}") from error
