"""Mixes training clips that look like the moments of a stream.

A listening model sees each word at every position: as it arrives, whole, and as it leaves. A
model that was trained on whole words alone guesses at the pieces, and its guesses are false
accepts. So pieces of words are examples of what is never reported.
"""

from typing import NamedTuple

import numpy as np
import scipy

from lingvo_lite.data.folders.class_names import SILENCE, UNKNOWN
from lingvo_lite.sound.clips import Clip, amplitude, at_level
from lingvo_lite.sound.corpus import Corpus, Example
from lingvo_lite.sound.features import from_pcm, to_pcm

# The shares of a word that a clip holds. A keyword is never shown between these two, where
# either answer would do.
_PIECE, _WHOLE = 0.6, 0.9

# How often a clip has each of these.
_KEYWORD_PIECES = 0.25
_UNKNOWN_PIECES = 0.5
_NEIGHBOURS = 0.2
_NOISE = 0.85
_NOISE_COLOURS = 0.7
_NOISE_STEPS = 0.2
_SILENCE_AS_RECORDED = 0.3


class Variation(NamedTuple):
    """How far a clip may differ from its recording, as `WavFolder` describes it."""

    gain_db: float
    speed_change: float
    snr_db: tuple[float, float]


class _Word(NamedTuple):
    """A clip's samples, with the word from `start` for `length`."""

    samples: np.ndarray
    start: int
    length: int


class Mixer:
    """Varies an example's position, speed, gain and noise. A seed decides all of it."""

    def __init__(self, corpus: Corpus, length: int, variation: Variation) -> None:
        self._corpus, self._length, self._variation = corpus, length, variation
        self._words, self._keywords = corpus.words, corpus.keywords
        self._silence = corpus.label_of(SILENCE)
        self._rejected = corpus.label_of(UNKNOWN, SILENCE)

    def __call__(self, example: Example, seed: int) -> tuple[np.ndarray, int]:
        """Returns the samples of a training clip, and its class."""
        rng, (clip, label) = np.random.default_rng(seed), example
        if label == self._silence:
            mixed = self._background(clip, rng)
        else:
            mixed, label = self._speech(example, rng)
            mixed += self._noise_below(clip.level, rng)
        mixed *= amplitude(rng.uniform(-1, 1) * self._variation.gain_db)
        return from_pcm(to_pcm(mixed)), label

    def _background(self, clip: Clip, rng: np.random.Generator) -> np.ndarray:
        """Returns silence as it was recorded, or as it is between words."""
        if rng.random() < _SILENCE_AS_RECORDED:
            return clip.excerpt(self._length, rng)
        return self._noise_below(self._any_word(rng).level, rng)

    def _speech(self, example: Example, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        (clip, label), mixed = example, np.zeros(self._length, np.float32)
        word, is_keyword = self._at_any_speed(clip, rng), label in self._keywords
        pieces = _KEYWORD_PIECES if is_keyword else _UNKNOWN_PIECES
        if self._rejected is not None and rng.random() < pieces:
            share = rng.uniform(0.1, _PIECE if is_keyword else 1)
            position, label = self._cut_position(word, share, rng), self._rejected
        else:
            overhang = (1 - _WHOLE) * word.length
            first, last = sorted([-overhang, len(mixed) - word.length + overhang])
            position = int(rng.uniform(first, last))
        _add(mixed, word, position)
        if self._rejected is not None and rng.random() < _NEIGHBOURS:
            other = self._any_word(rng)
            neighbour = self._at_any_speed(other, rng, clip.level / (other.level or 1))
            beside = self._cut_position(neighbour, rng.uniform(0.1, _PIECE), rng)
            if beside > position + word.length or beside + neighbour.length < position:
                _add(mixed, neighbour, beside)
        return mixed, label

    def _cut_position(self, word: _Word, share: float, rng: np.random.Generator) -> int:
        """Returns where a word starts of which only `share` has arrived, or is left."""
        held = int(share * word.length)
        return self._length - held if rng.random() < 0.5 else held - word.length

    def _any_word(self, rng: np.random.Generator) -> Clip:
        return self._words[rng.integers(len(self._words))].clip

    def _noise_below(self, level: float, rng: np.random.Generator) -> np.ndarray:
        if not self._corpus.noises or rng.random() > _NOISE:
            return np.zeros(self._length, np.float32)
        noise = self._corpus.any_noise(self._length, rng)
        if rng.random() < _NOISE_COLOURS:
            # A random zero and pole tilt the spectrum, so that a few files stand for many rooms.
            zero, pole = np.tanh(rng.uniform(-0.5, 2, 2))
            noise = scipy.signal.lfilter([1, -zero], [1, -pole], noise).astype(np.float32)
        noise = at_level(noise, level * amplitude(-rng.uniform(*self._variation.snr_db)))
        if rng.random() < _NOISE_STEPS:
            # Noise that starts or stops is no word.
            step = int(rng.integers(self._length))
            quieter = noise[:step] if rng.random() < 0.5 else noise[step:]
            quieter *= amplitude(-rng.uniform(0, 50))
        return noise

    def _at_any_speed(self, clip: Clip, rng: np.random.Generator, gain: float = 1) -> _Word:
        speed = 1 + rng.uniform(-1, 1) * self._variation.speed_change
        times = np.arange(0, clip.length, speed)
        samples = gain * np.interp(times, np.arange(clip.length), clip.samples())
        start, end = int(clip.word_start / speed), int(clip.word_end / speed)
        return _Word(samples, start, end - start)


def _add(mixed: np.ndarray, word: _Word, position: int) -> None:
    """Adds what fits of a word that starts at `position`."""
    offset = position - word.start
    part = word.samples[max(0, -offset) : max(0, len(mixed) - offset)]
    mixed[max(0, offset) :][: len(part)] += part
