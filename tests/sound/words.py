"""Synthetic words, which are tones that glide, and folders of them."""

import numpy as np
import scipy
import soundfile

RATE = 8000
GLIDES = {"up": (400, 1600), "down": (3400, 2200), "_unknown_": (1900, 1900)}


def glide(first_hz, last_hz, seconds=0.2, rate=RATE):
    times = np.arange(round(seconds * rate)) / rate
    return 0.2 * scipy.signal.chirp(times, first_hz, seconds, last_hz)


def hiss(seconds, level=0.01):
    return level * np.random.default_rng(0).standard_normal(round(seconds * RATE))


def write(path, samples, rate=RATE, subtype=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, subtype)
    return path


def fill(folder, count, name="{}.wav"):
    """Writes `count` different recordings of each word, and a file of noise."""
    for word, ends in GLIDES.items():
        for index in range(count):
            write(folder / word / name.format(index), glide(*np.add(ends, 5 * index)))
    write(folder / "_background_noise_/hiss.wav", hiss(10))
