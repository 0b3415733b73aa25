"""Plays held-out sound to a listener as long streams, and counts what it hears."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lingvo_lite.sound.acoustics import Acoustics, at_speed
from lingvo_lite.sound.clips import amplitude, at_level
from lingvo_lite.sound.corpus import Corpus, Example
from lingvo_lite.sound.features import to_pcm
from lingvo_lite.sound.listener import Listener
from lingvo_lite.sound.rates import Rate
from lingvo_lite.sound.rooms import HELD_OUT_ROOMS

SNR_DB = (20, 35)
ROOM_SNR_DB = (15, 25)
THRESHOLDS = (*(n / 100 for n in range(30, 90, 5)), 0.88, 0.9, 0.92, 0.94, 0.96, 0.98, 0.99)
_MOST_WORDS = 1200
_CLIPS_A_WORD = 3
_LEAST_TURNS_IN_ROOMS = 60
_MOST_HOURS = 10
_VARIED_HOURS = 1
_MOST_PLAYS = 8
# The level stays the same from turn to turn, since PCEN takes seconds to follow a sudden fall.
_STEADY_GAIN_DB = (-6, -6)


class Tally(NamedTuple):
    """What a detector makes of a stream at one threshold."""

    threshold: float
    hits: int
    false_accepts: int


class Trial:
    """A stream without keywords, so that every report is a false accept."""

    def __init__(self, listener: Listener, chunks: Iterable[np.ndarray]) -> None:
        self._listener, record = listener, listener.record
        self._scores = record.detector.scores(listener.logits(map(to_pcm, chunks)))
        samples = listener.samples_until(len(self._scores) - 1)
        self.hours = samples / record.features.sample_rate / 3600

    def tally(self, threshold: float) -> Tally:
        detector = self._listener.record.with_detector(threshold=threshold).detector
        found = detector.detections(self._scores)
        hits = self._hits(found)
        return Tally(threshold, hits, len(found) - hits)

    def rate(self, threshold: float) -> Rate:
        return Rate(self.tally(threshold).false_accepts, self.hours)

    @functools.cached_property
    def sweep(self) -> list[Tally]:
        return [self.tally(threshold) for threshold in THRESHOLDS]

    def _hits(self, found: list[tuple[int, int]]) -> int:
        return 0


def of_passages(listener: Listener, corpus: Corpus) -> Trial:
    """Plays the long recordings once, as they are."""
    chunks = (passage.clip.without_offset() for passage in corpus.passages)
    return Trial(listener, _for_hours(_MOST_HOURS, chunks, listener))


def of_varied_passages(listener: Listener, corpus: Corpus, acoustics: Acoustics) -> Trial:
    """Plays the long recordings as training varies them, and several times if they are short."""
    acoustics = dataclasses.replace(acoustics, gain_db=_STEADY_GAIN_DB, rooms=HELD_OUT_ROOMS)
    rng, clips = np.random.default_rng(0), [passage.clip for passage in corpus.passages]
    hours = sum(clip.length for clip in clips) / acoustics.sample_rate / 3600

    def chunks() -> Iterator[np.ndarray]:
        for clip in clips * _MOST_PLAYS:
            samples = at_speed(clip.without_offset(), acoustics.any_speed(rng))
            yield acoustics.surround(samples, clip.level, corpus, rng)

    played = min(max(hours, _VARIED_HOURS), _MOST_HOURS)
    return Trial(listener, _for_hours(played, chunks(), listener))


def _for_hours(
    hours: float, chunks: Iterable[np.ndarray], listener: Listener
) -> Iterator[np.ndarray]:
    left = hours * 3600 * listener.record.features.sample_rate
    for chunk in chunks:
        yield chunk
        if (left := left - len(chunk)) <= 0:
            return


class WordTrial(Trial):
    """A stream in which each word has a turn of a few seconds, with noise of its own.

    A hit is the first report of the right keyword between the start of a word and the end of its
    turn. Every other report is a false accept. All words are played at their median level.

    With `in_rooms`, the stream has only the keywords, each in a room that training did not have.
    If they are few, they repeat in other rooms.
    """

    def __init__(self, listener: Listener, corpus: Corpus, in_rooms: bool = False) -> None:
        self._corpus, record = corpus, listener.record
        rng, rate = np.random.default_rng(0), record.features.sample_rate
        self._words, self.has_own_noise = _playlist(corpus, rng), bool(corpus.noises)
        self._acoustics = None
        if in_rooms:
            self._acoustics = Acoustics(rate, _STEADY_GAIN_DB, 0, ROOM_SNR_DB, 1, HELD_OUT_ROOMS)
            known = [word for word in self._words if word.label in record.detector.keywords]
            self._words = known * math.ceil(_LEAST_TURNS_IN_ROOMS / len(known))
        clip_length = record.features.samples_in(record.frames)
        self.turn_seconds = math.ceil(_CLIPS_A_WORD * clip_length / rate)
        self._turn = self.turn_seconds * rate
        self._starts = rng.integers(clip_length // 4, clip_length // 2 + 1, len(self._words))
        self.words = len(self._words)
        self.keywords = sum(word.label in record.detector.keywords for word in self._words)
        super().__init__(listener, self._turns(rng))

    def _turns(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        level = float(np.median([word.clip.level for word in self._words]))
        for word, start in zip(self._words, self._starts, strict=True):
            samples = word.clip.without_offset() * (level / (word.clip.level or 1))
            turn = np.pad(samples, (start, self._turn - start - len(samples)))
            if self._acoustics:
                yield self._acoustics.surround(turn, level, self._corpus, rng)
            else:
                noise = self._corpus.any_noise(self._turn, rng)
                yield turn + at_level(noise, level * amplitude(-rng.uniform(*SNR_DB)))

    def _hits(self, found: list[tuple[int, int]]) -> int:
        hit_turns = set()
        for run, label in found:
            turn, moment = divmod(self._listener.samples_until(run) - 1, self._turn)
            if label == self._words[turn].label and moment >= self._starts[turn]:
                hit_turns.add(turn)
        return len(hit_turns)


class Hearing:
    """All the streams of a corpus that has keywords."""

    def __init__(self, listener: Listener, corpus: Corpus) -> None:
        self.words, self.in_rooms = WordTrial(listener, corpus), WordTrial(listener, corpus, True)
        self.passages = of_passages(listener, corpus) if corpus.passages else None

    def rate(self, threshold: float) -> Rate:
        """Returns the false accepts in the long recordings, or without any, among the words."""
        return (self.passages or self.words).rate(threshold)

    def metrics(self, threshold: float) -> dict[str, float]:
        rate = self.rate(threshold)
        return {
            "threshold": threshold,
            "hits": self.words.tally(threshold).hits,
            "keywords": self.words.keywords,
            "hit_rate_in_rooms": self.in_rooms.tally(threshold).hits / self.in_rooms.keywords,
            "false_accepts": rate.events,
            "hours": rate.hours,
            "false_accepts_an_hour": rate.an_hour,
            "false_accepts_an_hour_at_most": rate.upper_bound,
        }


def _playlist(corpus: Corpus, rng: np.random.Generator) -> list[Example]:
    """Returns the words in random order. Of too many, keywords may fill half of the stream."""
    words, keywords = corpus.words, set(corpus.keywords)
    shuffled = [words[index] for index in rng.permutation(len(words))]
    known = [word for word in shuffled if word.label in keywords]
    unknown = [word for word in shuffled if word.label not in keywords]
    known = known[: max(_MOST_WORDS // 2, _MOST_WORDS - len(unknown))]
    chosen = (known + unknown)[:_MOST_WORDS]
    return [chosen[index] for index in rng.permutation(len(chosen))]
