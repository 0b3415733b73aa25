"""Plays held-out words to a listener as one long noisy stream, and counts what it hears."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lingvo_lite.sound.clips import amplitude, at_level
from lingvo_lite.sound.corpus import Corpus, Example
from lingvo_lite.sound.features import to_pcm
from lingvo_lite.sound.listener import Listener

SNR_DB = (20, 35)
THRESHOLDS = (*(n / 100 for n in range(30, 90, 5)), 0.88, 0.9, 0.92, 0.94, 0.96, 0.98, 0.99)
_MOST_WORDS = 1200
_CLIPS_A_WORD = 3
_COST_THAT_ALLOWS_DEAFNESS = 10


class Tally(NamedTuple):
    """What a detector makes of a stream at one threshold."""

    threshold: float
    hits: int
    false_accepts: int


class Trial:
    """A stream in which each word has a turn of a few seconds, with noise of its own.

    A hit is the first report of the right keyword between the start of a word and the end of its
    turn. Every other report is a false accept. A corpus without noise is played over white noise.
    """

    def __init__(self, listener: Listener, corpus: Corpus) -> None:
        self._listener, self._corpus, record = listener, corpus, listener.record
        rng, rate = np.random.default_rng(0), record.features.sample_rate
        self._words, self.has_own_noise = _playlist(corpus, rng), bool(corpus.noises)
        clip_length = record.features.samples_in(record.frames)
        self.turn_seconds = math.ceil(_CLIPS_A_WORD * clip_length / rate)
        self._turn = self.turn_seconds * rate
        self._starts = rng.integers(clip_length // 4, clip_length // 2 + 1, len(self._words))
        self.words = len(self._words)
        self.keywords = sum(word.label in record.detector.keywords for word in self._words)
        self.hours = self.words * self.turn_seconds / 3600
        self._scores = record.detector.scores(listener.logits(self._turns(rng)))

    def _turns(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        for (clip, _), start in zip(self._words, self._starts, strict=True):
            if self.has_own_noise:
                noise = self._corpus.any_noise(self._turn, rng)
            else:
                noise = rng.standard_normal(self._turn, np.float32)
            mixed = at_level(noise, clip.level * amplitude(-rng.uniform(*SNR_DB)))
            mixed[start : start + clip.length] += clip.samples()
            yield to_pcm(mixed)

    def tally(self, threshold: float) -> Tally:
        detector = dataclasses.replace(self._listener.record.detector, threshold=threshold)
        found, hit_turns = detector.detections(self._scores), set()
        for run, label in found:
            turn, moment = divmod(self._listener.samples_until(run) - 1, self._turn)
            if label == self._words[turn].label and moment >= self._starts[turn]:
                hit_turns.add(turn)
        return Tally(threshold, len(hit_turns), len(found) - len(hit_turns))

    @functools.cached_property
    def sweep(self) -> list[Tally]:
        return [self.tally(threshold) for threshold in THRESHOLDS]

    def metrics(self, threshold: float) -> dict[str, float]:
        tally = self.tally(threshold)
        rate = tally.false_accepts / self.hours
        return tally._asdict() | {"keywords": self.keywords, "false_accepts_an_hour": rate}


def _playlist(corpus: Corpus, rng: np.random.Generator) -> list[Example]:
    """Returns the words in random order. Of too many, keywords may fill half of the stream."""
    words, keywords = corpus.words, set(corpus.keywords)
    shuffled = [words[index] for index in rng.permutation(len(words))]
    known = [word for word in shuffled if word.label in keywords]
    unknown = [word for word in shuffled if word.label not in keywords]
    known = known[: max(_MOST_WORDS // 2, _MOST_WORDS - len(unknown))]
    chosen = (known + unknown)[:_MOST_WORDS]
    return [chosen[index] for index in rng.permutation(len(chosen))]


def best_threshold(tallies: Sequence[Tally], false_accept_cost: float) -> float:
    """Returns the threshold with the most hits, after paying for each false accept with hits.

    A short stream has few errors, so neighbouring thresholds count too, and the middle one of
    equals wins. That keeps the choice away from the edge of a cliff.

    A weak model would gain most by hearing nothing. So for each unit of the cost, the threshold
    may give up only a tenth of the hits that are possible.
    """
    gains = [tally.hits - false_accept_cost * tally.false_accepts for tally in tallies]
    smoothed = np.convolve(np.pad(gains, 2, "edge"), [1, 2, 3, 2, 1], "valid")
    hits = np.array([tally.hits for tally in tallies])
    hears_enough = hits >= (1 - false_accept_cost / _COST_THAT_ALLOWS_DEAFNESS) * hits.max()
    best = np.flatnonzero(hears_enough & (smoothed == smoothed[hears_enough].max()))
    return tallies[best[len(best) // 2]].threshold
