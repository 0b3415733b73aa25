"""Reads a sound file as mono samples at a model's sample rate."""

import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
import scipy
import soundfile

from lingvo_lite.data.files.listing import UnreadableError

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
_RATES = (1000, 768_000)
_MOST_SAMPLES = 500_000_000
_ALMOST_ALL = 0.99
_SHARE_OF_A_WORD = 0.9
_MOST_LENGTHS_OF_A_WORD = 5
# This is how libsndfile logs a WAV, AIFF or RF64 file whose header promises more than it holds.
_PROMISE = re.compile(r"(?:data|SSND|Riff size) : (\d+) \(should be (\d+)\)")
_UNKNOWN_SIZE = range(0x7F000000, 1 << 32)
"""A recorder that writes into a pipe gives one of these sizes."""
_MP3_LENGTH_TAG = re.compile(rb"\0(?:Xing|Info)\0\0\0")


def read(path: Path, sample_rate: int) -> np.ndarray:
    """Returns the mean of a file's channels, from -1 to 1.

    Raises:
        UnreadableError: If the file is damaged or cut short, is no sound, is empty, or is too long.
    """
    try:
        with path.open("rb") as stored, soundfile.SoundFile(stored) as sound:
            rate = sound.samplerate
            if not _RATES[0] <= rate <= _RATES[1]:
                raise UnreadableError(path, f"its sample rate of {rate:,} Hz is implausible")
            if sound.frames * max(sound.channels, sample_rate / rate) > _MOST_SAMPLES:
                raise UnreadableError(path, f"it claims more than {_MOST_SAMPLES:,} samples")
            channels = sound.read(sound.frames, "float32", always_2d=True)
            if (share := _share_present(sound, stored, len(channels))) < _ALMOST_ALL:
                reason = f"it is cut short, to {share:.0%} of the sound that its header promises"
                raise UnreadableError(path, reason)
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


def _share_present(sound: soundfile.SoundFile, stored: BinaryIO, frames_read: int) -> float:
    if (sizes := _PROMISE.search(sound.extra_info)) and int(sizes[1]) not in _UNKNOWN_SIZE:
        return int(sizes[2]) / max(1, int(sizes[1]))
    stored.seek(0)
    if sound.format == "MP3" and not _MP3_LENGTH_TAG.search(stored.read(1 << 16)):
        return 1  # Its length was only an estimate.
    return float(frames_read / sound.frames) if sound.frames else 1


def is_one_word(samples: np.ndarray, length: int) -> bool:
    """Whether a short recording has nearly all of its sound within `length` samples."""
    if len(samples) > _MOST_LENGTHS_OF_A_WORD * length:
        return False
    stretch = loudest_stretch(samples, length)
    return bool(stretch.var() * len(stretch) >= _SHARE_OF_A_WORD * samples.var() * len(samples))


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
