"""TFLite's integer multipliers, worked out ahead of time."""

import math
from typing import Any

import numpy as np


def round_away(x: Any) -> Any:
    return np.sign(x) * np.floor(np.abs(np.float64(x)) + 0.5)


def multiplier(real: Any) -> tuple[int, int]:
    """Returns `m` and `shift`, so that `real` is about `m * 2**(shift - 31)`."""
    fraction, shift = math.frexp(float(real))
    whole = int(round_away(fraction * 2**31))
    if whole == 2**31:
        whole, shift = 2**30, shift + 1
    return (0, 0) if shift < -31 else (whole, min(shift, 30))


def rescale(x: np.ndarray, real: Any) -> np.ndarray:
    """Does what the function of that name in the kernels does."""
    whole, shift = multiplier(real)
    high = ((x.astype(np.int64) << max(shift, 0)) * whole + 2**30) >> 31
    return np.asarray(round_away(high / 2 ** max(-shift, 0)))
