"""Stores the weights of neighbouring filters, and reads them back in C.

Two int4 filters share their bytes, so that one load serves both. The first has the low halves,
with 8 added, and the second the high halves.
"""

import numpy as np


def packed(weights: np.ndarray, bits: int, axis: int) -> np.ndarray:
    """Returns the bytes for weights whose filters lie along `axis`."""
    if bits == 8:
        return weights.astype(np.int8)
    filters = np.moveaxis(weights, axis, 0)
    if len(filters) % 2:
        filters = np.concatenate([filters, np.zeros_like(filters[:1])])
    return np.moveaxis(filters[::2] + 8 + 16 * filters[1::2], 0, axis).astype(np.int8)


def stored_filters(count: int, bits: int) -> int:
    """Returns how long the axis of `count` filters is once they are packed."""
    return -(-count * bits // 8)


def weight(byte: str, filter_index: int, bits: int) -> str:
    """Returns C for a filter's weight, from C for the byte that holds it."""
    if bits == 8:
        return byte
    return f"({byte} >> 4)" if filter_index % 2 else f"(({byte} & 15) - 8)"
