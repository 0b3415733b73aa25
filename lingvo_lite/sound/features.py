"""The log mel spectra that a sound model takes, in training and on a device."""

import dataclasses
import functools

import numpy as np

LOWEST_HZ = 20
POWER_FLOOR = 1e-6
PCM_SCALE = 32768
"""A 16-bit sample is divided by this."""
SILENT = -1.0
"""The value of every feature when all samples are zero."""


def to_pcm(samples: np.ndarray) -> np.ndarray:
    """Returns the 16-bit samples that a device's microphone would give. Loud ones are clipped."""
    return (samples * PCM_SCALE).round().clip(-PCM_SCALE, PCM_SCALE - 1).astype(np.int16)


def from_pcm(pcm: np.ndarray) -> np.ndarray:
    return pcm.astype(np.float32) / PCM_SCALE


def _mels(hertz: np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)


@dataclasses.dataclass(frozen=True)
class LogMel:
    """`log10(mel power + 1e-6) / 4 + 0.5` of Hann-windowed frames. Lengths are in samples.

    A frame depends on its own samples alone, and its Fourier transform is not padded.
    """

    sample_rate: int
    frame_length: int
    frame_step: int
    mel_bins: int

    @functools.cached_property
    def window(self) -> np.ndarray:
        """As `tf.signal.hann_window`, which is periodic only for an even length."""
        length = self.frame_length
        return np.hanning(length + 1 - length % 2)[:length].astype(np.float32)

    @functools.cached_property
    def mel_weights(self) -> np.ndarray:
        """`[frame_length // 2 + 1, mel_bins]`, as `tf.signal.linear_to_mel_weight_matrix`."""
        nyquist = self.sample_rate / 2
        bins = _mels(np.linspace(0, nyquist, self.frame_length // 2 + 1))[:, None]
        low, high = _mels(np.array([LOWEST_HZ, nyquist]))
        edges, width = np.linspace(low, high, self.mel_bins + 2, retstep=True)
        return np.maximum(0, 1 - np.abs(bins - edges[1:-1]) / width).astype(np.float32)

    def samples_in(self, frames: int) -> int:
        return (frames - 1) * self.frame_step + self.frame_length

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Returns `[..., frames, mel_bins]` for `[..., samples]` in the range -1..1."""
        if samples.shape[-1] < self.frame_length:
            return np.zeros((*samples.shape[:-1], 0, self.mel_bins), np.float32)
        frames = np.lib.stride_tricks.sliding_window_view(samples, self.frame_length, -1)
        spectra = np.fft.rfft(frames[..., :: self.frame_step, :] * self.window)
        power = spectra.real**2 + spectra.imag**2
        return np.log10(power @ self.mel_weights + POWER_FLOOR).astype(np.float32) / 4 + 0.5
