"""The exponential and its relatives in 32-bit fixed point, rounded as TFLite Micro rounds them.

The arrays are int64. Unless a function says otherwise, their values count 2**-31.
"""

import math

import numpy as np

from lingvo_lite.codegen.lower.fixed_point import round_away

ONE = 2**31 - 1


def times(a: np.ndarray | int, b: np.ndarray | int, bits: int = 31) -> np.ndarray:
    return np.asarray((a * b + (1 << bits - 1)) >> bits, np.int64)


def shifted(x: np.ndarray, left: int, bits: int = 31) -> np.ndarray:
    """Multiplies by `2**left`. The result is rounded, and limited to `bits` bits and a sign."""
    return np.asarray(round_away(x * 2.0**left).clip(-(2**bits), 2**bits - 1), np.int64)


def _fixed(real: float, bits: int = 31) -> int:
    return round(real * 2**bits)


def exponential(x: np.ndarray, bits: int) -> np.ndarray:
    """Returns exp(x), for an x that is not positive and counts `2**-bits`."""
    quarter = 1 << bits - 2
    rest = x % quarter - quarter
    # A Taylor series around -1/8 covers the last quarter. Each bit of what is left is a factor.
    t = shifted(rest, 31 - bits) + _fixed(1 / 8)
    square = times(t, t)
    higher = times(shifted(times(square, square), -2) + times(square, t), _fixed(1 / 3))
    middle = _fixed(math.exp(-1 / 8))
    result = middle + times(middle, t + shifted(higher + square, -1))
    for power in range(-2, 31 - bits):
        scaled = times(result, _fixed(math.exp(-(2.0**power))))
        result = np.where((rest - x) >> bits + power & 1, scaled, result)
    return np.where(x == 0, ONE, result)


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """Takes three steps of Newton's method. The result counts 2**-29."""
    half = (x + ONE + 1) // 2
    guess = _fixed(48 / 17, 29) + times(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        guess = guess + shifted(times(guess, 2**29 - times(half, guess)), 2)
    return guess


def sigmoid(x: np.ndarray) -> np.ndarray:
    """`x` counts 2**-27."""
    upper = shifted(_two_over_one_plus(exponential(-abs(x), 27)), 1)
    return np.select([x > 0, x < 0], [upper, ONE - upper], 2**30)


def tanh(x: np.ndarray) -> np.ndarray:
    """`x` counts 2**-27."""
    return np.asarray(np.sign(x) * shifted(_two_over_one_plus(exponential(-abs(x), 26)) - 2**29, 2))


def inverse_root(x: np.ndarray) -> np.ndarray:
    """Returns 1 / sqrt(x), for small whole numbers from 1 on. The result counts 2**-20."""
    pairs = (29 - np.frexp(x)[1].astype(np.int64)) // 2
    half, guess = shifted((x << 2 * pairs) >> 1, -1), np.full_like(x, 2**28)
    for _ in range(5):
        cube = shifted(times(times(guess, guess), guess), 6)
        guess = shifted(times(3 << 27, guess) - times(half, cube), 3)
    root = times(times(guess, _fixed(math.sqrt(0.5))), 1 << pairs + 9)
    return np.where(x == 1, 2**20, root)
