"""The scale and zero point of an integer tensor."""

import dataclasses

import numpy as np

NARROWEST_RANGE = 1e-12
"""A range below this holds only zeros, and is replaced by the range from -1 to 1."""


@dataclasses.dataclass(eq=False)
class QuantParams:
    """`real = scale * (q - zero_point)`. Tensors that must agree share one object."""

    scale: float
    zero_point: int
    bits: int = 8

    @classmethod
    def covering(cls, low: float, high: float, bits: int = 8) -> "QuantParams":
        """Returns the finest parameters that hold the range and an exact 0."""
        least, greatest = np.float32(min(low, 0)), np.float32(max(high, 0))
        if greatest - least < NARROWEST_RANGE:
            least, greatest = np.float32(-1), np.float32(1)
        if bits == 16:
            return cls(float(max(-least, greatest) / np.float32(32767)), 0, 16)
        scale = (greatest - least) / np.float32(255)
        return cls(float(scale), int(np.round(-least / scale)) - 128)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"int{self.bits}")

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest real value that can be stored."""
        half = 2 ** (self.bits - 1)
        return (-half - self.zero_point) * self.scale, (half - 1 - self.zero_point) * self.scale

    def matches(self, other: "QuantParams") -> bool:
        return dataclasses.astuple(self) == dataclasses.astuple(other)

    def quantize(self, real: np.ndarray, dtype: str | None = None) -> np.ndarray:
        limits = np.iinfo(dtype or self.dtype)
        steps = np.floor(real.astype(np.float64) / self.scale + 0.5) + self.zero_point
        return np.asarray(steps.clip(limits.min, limits.max), limits.dtype)

    def dequantize(self, stored: np.ndarray) -> np.ndarray:
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.scale)
