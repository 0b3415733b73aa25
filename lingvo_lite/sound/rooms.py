"""Simulates how a room and a cheap microphone change a sound."""

import functools

import numpy as np
import scipy

TRAINING_ROOMS = range(256)
HELD_OUT_ROOMS = range(256, 320)

_REVERBERATION_SECONDS = (0.15, 0.9)
_DIRECT_TO_REVERBERANT_DB = (-6, 12)
_TAIL_DB = 35
"""A response ends when its echo has died away by this much."""
_MOST_RESONANCE_DB = 9
_LOUDNESS_BAND = (0.03, 0.4)
"""The part of the spectrum whose mean power a room leaves as it is."""


def heard_in(room: int, samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Returns `samples` as the microphone in a room records them, about as loud as before."""
    heard: np.ndarray = scipy.signal.fftconvolve(samples, response(room, sample_rate))
    return heard[: len(samples)]


@functools.lru_cache(HELD_OUT_ROOMS.stop)
def response(room: int, sample_rate: int) -> np.ndarray:
    """Returns the impulse response of a room and its microphone. `room` seeds all of it."""
    rng = np.random.default_rng(room)
    impulse = scipy.signal.sosfilt(_microphone(sample_rate, rng), _echoes(sample_rate, rng))
    power = np.abs(np.fft.rfft(impulse)) ** 2
    low, high = (round(share * len(power)) for share in _LOUDNESS_BAND)
    return np.asarray(impulse / np.sqrt(power[low:high].mean()), np.float32)


def _echoes(sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Returns the direct sound, and reflections that grow denser as they die away."""
    seconds = rng.uniform(*_REVERBERATION_SECONDS)
    time = np.arange(round(seconds * _TAIL_DB / 60 * sample_rate)) / sample_rate
    is_reflection = rng.random(len(time)) < 0.02 + (time / rng.uniform(0.01, 0.08)) ** 2
    reflections = rng.standard_normal(len(time)) * is_reflection
    # Walls and air absorb high pitches sooner.
    lows = scipy.signal.lfilter([0.4], [1, -0.6], reflections)
    decay = 10 ** (-3 * time / seconds)
    echoes = lows * decay + (reflections - lows) * decay ** rng.uniform(1, 2)
    echoes[time < rng.uniform(0.001, 0.01)] = 0
    echoes *= 10 ** (-rng.uniform(*_DIRECT_TO_REVERBERANT_DB) / 20) / np.linalg.norm(echoes)
    echoes[0] = 1
    return np.asarray(echoes)


def _microphone(sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Returns second-order sections that cut both ends of the spectrum, with bumps between."""
    nyquist = sample_rate / 2
    lowest, highest = min(rng.uniform(40, 350) / nyquist, 0.1), rng.uniform(0.5, 0.99)
    sections = list(
        scipy.signal.butter(rng.integers(1, 3), [lowest, highest], "band", output="sos")
    )
    for angle in np.pi * np.exp(rng.uniform(np.log(lowest), np.log(highest), 3)):
        gain = 10 ** (rng.uniform(-1, 1) * _MOST_RESONANCE_DB / 40)
        width, middle = np.sin(angle) / rng.uniform(1, 6), -2 * np.cos(angle)
        zeros, poles = ([1 + width * g, middle, 1 - width * g] for g in (gain, 1 / gain))
        sections.append(np.divide([*zeros, *poles], poles[0]))
    return np.array(sections)
