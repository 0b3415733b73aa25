"""Reads a sound file as mono samples at a model's sample rate."""

from pathlib import Path

import numpy as np
import scipy
import soundfile

from lingvo_lite.data.files.listing import UnreadableError

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
_RATES = (1000, 768_000)
_MOST_SAMPLES = 500_000_000
_ALMOST_ALL = 0.99


def read(path: Path, sample_rate: int) -> np.ndarray:
    """Returns the mean of a file's channels, from -1 to 1.

    Raises:
        UnreadableError: If the file is damaged, is no sound, is empty, or is too long.
    """
    try:
        with path.open("rb") as stored, soundfile.SoundFile(stored) as sound:
            rate = sound.samplerate
            if not _RATES[0] <= rate <= _RATES[1]:
                raise UnreadableError(path, f"its sample rate of {rate:,} Hz is implausible")
            if sound.frames * max(sound.channels, sample_rate / rate) > _MOST_SAMPLES:
                raise UnreadableError(path, f"it claims more than {_MOST_SAMPLES:,} samples")
            channels = sound.read(sound.frames, "float32", always_2d=True)
    except OSError as error:
        raise UnreadableError(path, str(error.strerror)) from None
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise UnreadableError(path, f"not decodable as sound ({cause})") from None
    if not len(channels):
        raise UnreadableError(path, "it has no samples")
    if not np.isfinite(channels).all():
        raise UnreadableError(path, "some of its samples are not numbers")
    # A file of floats may go beyond full scale.
    samples = channels.mean(1) / max(1, channels.max(), -channels.min())
    return (
        samples if rate == sample_rate else scipy.signal.resample_poly(samples, sample_rate, rate)
    )


def loudest_stretch(samples: np.ndarray, length: int) -> np.ndarray:
    """Returns at most `length` samples: the first ones, unless later ones hold more sound."""
    if len(samples) <= length:
        return samples
    total = np.concatenate([[0], np.cumsum(np.square(samples - samples.mean(dtype=np.float64)))])
    energy = total[length:] - total[:-length]
    is_good = energy >= _ALMOST_ALL * energy.max()
    if is_good[0]:
        return samples[:length]
    # The middle of the first run of good starts leaves room on both sides of a word.
    first = is_good.argmax()
    start = first + np.append(is_good[first:], False).argmin() // 2
    return samples[start : start + length]
