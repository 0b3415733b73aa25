"""Writes names and numbers as C."""

import re
import textwrap

import numpy as np

TYPES = {
    "bool": "uint8_t",
    "float32": "float",
    **{name: f"{name}_t" for name in ("int8", "uint8", "int16", "int32", "int64")},
}


def identifier(name: str) -> str:
    """Returns letters, digits and underscores, for use behind a prefix."""
    return re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_")[:48].lower() or "unnamed"


def comment(text: str) -> str:
    """Returns a comment that no text can end or continue."""
    return "/* " + re.sub(r"[^\w .,:;()\[\]=+'-]", "_", text, flags=re.ASCII) + " */"


def number(value: float) -> str:
    if isinstance(value, int):
        return "INT32_MIN" if value == -(1 << 31) else str(value)
    if np.isnan(value):
        return "NAN"
    if np.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f"


def array(name: str, values: np.ndarray, qualifier: str = "") -> str:
    """Returns the definition of a constant array."""
    flat = values.ravel().astype(np.uint8) if values.dtype == bool else values.ravel()
    words = list(map(number, flat.tolist()))
    count = 96 // (max(map(len, words)) + 2)
    rows = (", ".join(words[start : start + count]) for start in range(0, len(words), count))
    body = textwrap.indent(",\n".join(rows), "  ")
    kind = TYPES[values.dtype.name]
    return f"{qualifier}static const {kind} {name}[{flat.size}] = {{\n{body}\n}};\n"


def pack_int4(values: np.ndarray) -> np.ndarray:
    """Returns bytes that hold two values each, the first in the low half."""
    halves = np.append(values.ravel(), [0] * (values.size % 2)).astype(np.int8) & 15
    return np.asarray(halves[::2] | halves[1::2] << 4, np.int8)
