"""Runs the Python files that a user names, and reports their mistakes by line."""

import importlib.util
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from lingvo_lite.common import errors, files
from lingvo_lite.common.errors import UserError

T = TypeVar("T")

_MOST_BYTES = 16 << 20


def import_file(path: files.PathLike) -> types.ModuleType:
    """Runs a Python file that the user named. It can import the files beside it."""
    source = Path(path).resolve()
    spec = importlib.util.spec_from_file_location(source.stem, source)
    if not source.is_file() or spec is None:
        raise UserError(f"There is no Python file '{path}'. Check the path.")
    if (size := source.stat().st_size) > _MOST_BYTES:
        raise UserError(
            f"'{path}' has {size:,} bytes, and the limit for a Python file is {_MOST_BYTES:,}. "
            "Keep data in files of its own."
        )
    module = importlib.util.module_from_spec(spec)
    sys.path.append(str(source.parent))
    sys.modules.setdefault(source.stem, module)
    # An import would leave bytecode beside the file, and would run that again after a quick edit.
    code = blaming(path, compile, files.read(path), str(source), "exec")
    blaming(path, exec, code, vars(module))
    return module


def blaming(path: files.PathLike, function: Callable[..., T], *arguments: object) -> T:
    """Returns `function(*arguments)`. A mistake becomes a message with its line in `path`."""
    try:
        return function(*arguments)
    except Exception as error:
        if errors.is_bug_in_callee(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == Path(path).resolve()]
        where = f", line {lines[-1]}" if lines else ""
        raise UserError(f"'{path}'{where}: {str(error) or type(error).__name__}") from error
