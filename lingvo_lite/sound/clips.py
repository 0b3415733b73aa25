"""A stretch of decoded sound, and its level."""

import dataclasses

import numpy as np

from lingvo_lite.data.files.spool import Spool
from lingvo_lite.sound.features import from_pcm

_SAMPLE_BYTES = 2
_BLOCKS_A_SECOND = 100
_QUIET_SHARE = 10 ** (-25 / 10)
"""Sound with less than this share of a clip's peak power is no part of its word."""


@dataclasses.dataclass(frozen=True, slots=True)
class Clip:
    """A stretch of sound, whose word lies from `word_start` to `word_end` at the RMS `level`."""

    spool: Spool
    offset: int
    length: int
    word_start: int
    word_end: int
    level: float

    @classmethod
    def stored(cls, pcm: np.ndarray, sample_rate: int, spool: Spool) -> "Clip":
        """Adds 16-bit samples to `spool`, and finds the word in them."""
        # Cheap microphones add a constant, which is no sound.
        samples, block = from_pcm(pcm - pcm.mean()), sample_rate // _BLOCKS_A_SECOND
        power = np.add.reduceat(samples**2, np.arange(0, len(pcm), block))
        loud = np.flatnonzero(power >= _QUIET_SHARE * power.max())
        start, end = int(loud[0]) * block, min(int(loud[-1] + 1) * block, len(pcm))
        offset = spool.append(pcm.tobytes())
        return cls(spool, offset, len(pcm), start, end, rms(samples[start:end]))

    def samples(self) -> np.ndarray:
        return self._read(0, self.length)

    def without_offset(self) -> np.ndarray:
        """Returns samples whose mean is 0, so that no click sounds where silence joins them."""
        samples = self.samples()
        return np.asarray(samples - samples.mean())

    def excerpt(self, length: int, rng: np.random.Generator) -> np.ndarray:
        """Returns `length` samples from anywhere in the clip, which repeats if it is shorter."""
        if length < self.length:
            return self._read(int(rng.integers(self.length - length + 1)), length)
        return np.resize(np.roll(self.samples(), rng.integers(self.length)), length)

    def _read(self, start: int, length: int) -> np.ndarray:
        stored = self.spool.read(self.offset + _SAMPLE_BYTES * start, _SAMPLE_BYTES * length)
        return from_pcm(np.frombuffer(stored, np.int16))


def rms(samples: np.ndarray) -> float:
    return float(np.sqrt(np.square(samples).mean()))


def at_level(samples: np.ndarray, level: float) -> np.ndarray:
    """Scales sound to an RMS level. Digital silence stays as it is."""
    return samples * np.float32(level / (rms(samples) or 1))


def amplitude(decibels: float) -> float:
    return float(10 ** (decibels / 20))
