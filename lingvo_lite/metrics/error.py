"""Measures how far one array is from another."""

import dataclasses
import math

import numpy as np


@dataclasses.dataclass(frozen=True)
class Error:
    """How far a tensor is from its reference."""

    relative: float
    """The largest difference, as a share of the reference's largest magnitude."""
    snr_db: float
    mean_steps: float | None
    """The mean difference in quantization steps, for an integer tensor."""

    @classmethod
    def between(cls, got: np.ndarray, want: np.ndarray, scale: float | None = None) -> "Error":
        got, want = got.astype(np.float64), want.astype(np.float64)
        with np.errstate(invalid="ignore"):
            gaps, signal = np.abs(got - want), np.abs(want)
        if not np.isfinite(gaps.max(initial=0)):  # This is rare, and the masks are slow.
            agree = (got == want) | (np.isnan(got) & np.isnan(want))
            gaps = np.where(agree, 0, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf))
            signal = np.where(np.isfinite(signal), signal, 0)
        if not gaps.any():
            return cls(0.0, math.inf, scale and 0.0)
        with np.errstate(divide="ignore"):
            snr_db = 10 * np.log10(np.square(signal).sum() / np.square(gaps).sum())
        relative = gaps.max() / (signal.max() or 1)
        return cls(float(relative), float(snr_db), scale and float(gaps.mean() / scale))
