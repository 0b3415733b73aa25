"""Writes names and numbers as C."""

import re
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

_AT_ONCE = 1 << 16
TYPES = {
    "bool": "uint8_t",
    "float32": "float",
    **{name: f"{name}_t" for name in ("int8", "uint8", "int16", "uint16", "int32", "int64")},
}


def identifier(name: str) -> str:
    """Returns letters, digits and underscores, for use behind a prefix."""
    return re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_")[:48].lower() or "unnamed"


def comment(text: str) -> str:
    """Returns a comment that no text can end or continue."""
    return "/* " + re.sub(r"[^\w .,:;()\[\]=+'-]", "_", text, flags=re.ASCII) + " */"


def string(content: bytes) -> str:
    """Returns a literal in which no byte can end it, or form an escape or a trigraph."""
    plain = re.sub(rb"[^\w .,:;()+=!'-]", lambda byte: b"\\%03o" % ord(byte[0]), content)
    return f'"{plain.decode()}"'


def number(value: float) -> str:
    if isinstance(value, int):
        return "INT32_MIN" if value == -(1 << 31) else str(value)
    if np.isnan(value):
        return "NAN"
    if np.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f"


def array(name: str, values: np.ndarray, attribute: str = "") -> str:
    """Returns the definition of a constant array."""
    flat = values.ravel().astype(np.uint8) if values.dtype == bool else values.ravel()
    # Python's strings for all values at once would take a hundred times the memory of the array.
    pieces = [_lines(flat[start : start + _AT_ONCE]) for start in range(0, flat.size, _AT_ONCE)]
    declared = f"static const {TYPES[values.dtype.name]} {name}[{flat.size}] {attribute}"
    return "".join([declared.rstrip(), " = {\n", *pieces, "};\n"])


def _lines(values: np.ndarray) -> str:
    spell: Callable[[Any], str] = number if values.itemsize > 2 else str
    words = list(map(spell, values.tolist()))
    count = 96 // (max(map(len, words)) + 2)
    rows = (", ".join(words[start : start + count]) for start in range(0, len(words), count))
    return "".join(f"  {row},\n" for row in rows)


def call(function: str, *arguments: str | float) -> str:
    """Returns a statement. An argument is C already, or a number."""
    words = (each if isinstance(each, str) else number(each) for each in arguments)
    return f"{function}({', '.join(words)});"


def wrapped(text: str, indent: str = "") -> str:
    """Breaks a long line at its spaces."""
    options: Any = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(
        text, 100, initial_indent=indent, subsequent_indent=indent + "    ", **options
    )
