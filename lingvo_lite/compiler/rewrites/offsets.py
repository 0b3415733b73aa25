"""Says when folding an offset would lose precision.

`x - mean` is exact where `x` is near the mean. `x * factor - mean * factor` rounds both products
first, so it loses as many digits as the mean is larger than the deviation.
"""

import numpy as np

from lingvo_lite import ops

LARGE_OFFSET = 64
"""Rounding a term of this size costs a result near 1 about six of its 24 bits."""
_LARGEST_PIXEL = 256


def is_large(offset: np.ndarray) -> bool:
    return bool((np.abs(offset) > LARGE_OFFSET).any())


def folds_backward(linear: ops.Linear, factor: np.ndarray, offset: np.ndarray) -> bool:
    """Whether `linear` can take in the scale and bias after it."""
    if not _stays_in_range(linear.kernel, factor):
        return False
    if (factor == 1).all() and offset.max() == 0 and ops.is_masking(offset):
        return False  # A mask stays in float, and would take the kernel with it.
    # A sum over a kernel has rounded its large terms already, so it has nothing more to lose.
    if not isinstance(linear, ops.ChannelScale) or (factor == 1).all():
        return True
    return not is_large(linear.bias * factor) and not is_large(offset)


def folds_forward(factor: np.ndarray, offset: np.ndarray, linear: ops.Linear) -> bool:
    """Whether `linear` can take in the scale and bias before it."""
    if not _stays_in_range(linear.kernel, linear.per_weight(factor)):
        return False
    if not offset.any():
        return not (isinstance(linear, ops.ChannelScale) and is_large(linear.bias))
    terms = (linear.kernel * linear.per_weight(offset)).reshape(-1, linear.channels)
    return np.abs(offset).max() <= _LARGEST_PIXEL and not is_large(np.linalg.norm(terms, axis=0))


def _stays_in_range(kernel: np.ndarray, factor: np.ndarray) -> bool:
    """Whether an extreme factor leaves the largest weight well within what float32 holds."""
    sizes = np.abs(factor[factor != 0], dtype=np.float64)
    if not sizes.size or 1e-15 < sizes.min() <= sizes.max() < 1e15:
        return True
    largest = float(np.abs(kernel).max())
    return not largest or 1e-34 < largest * sizes.max() < 1e37
