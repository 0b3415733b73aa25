"""Mixing training clips, and counting what is heard in a stream."""

import numpy as np
import pytest

from lingvo_lite.data.files.spool import Spool
from lingvo_lite.sound import trial
from lingvo_lite.sound.clips import Clip
from lingvo_lite.sound.corpus import Corpus, Example
from lingvo_lite.sound.detector import Detector
from lingvo_lite.sound.features import LogMel, to_pcm
from lingvo_lite.sound.listener import Listener
from lingvo_lite.sound.mixing import Mixer, Variation
from lingvo_lite.sound.record import SoundRecord
from lingvo_lite.sound.trial import Tally, Trial, best_threshold
from tests.sound.words import RATE, glide, hiss

CLASSES = ("_silence_", "_unknown_", "high", "low")
SILENCE, UNKNOWN, HIGH, LOW = range(4)
HERTZ = {UNKNOWN: 2000, HIGH: 3000, LOW: 1000}
FRAME = 80


def clip(samples):
    return Clip.stored(to_pcm(samples), RATE, Spool(1 << 20))


def word(label):
    return Example(clip(np.pad(glide(HERTZ[label], HERTZ[label]), 400)), label)


def tone_levels(samples):
    """Returns each frame's amplitude at the pitch of each class, and at 0 Hz for silence."""
    spectra = np.abs(np.fft.rfft(samples.reshape(-1, FRAME))) * 2 / FRAME
    return spectra[:, [HERTZ.get(label, 0) * FRAME // RATE for label in range(4)]]


def mixed(example, variation, noises=()):
    # The only possible neighbour has another pitch.
    mixer = Mixer(Corpus(CLASSES, [word(UNKNOWN)], noises), 4000, variation)
    np.testing.assert_array_equal(mixer(example, 1)[0], mixer(example, 1)[0])
    return [mixer(example, seed) for seed in range(200)]


def test_a_whole_keyword_keeps_its_class_and_a_piece_is_unknown():
    shares, starts = {LOW: [], UNKNOWN: []}, []
    for samples, label in mixed(word(LOW), Variation(0, 0, (20, 20))):
        levels = tone_levels(samples)[:, LOW] / 0.2
        shares[label].append(levels.sum() / 20)
        starts += [levels.round().argmax()] * (label == LOW)
    assert min(shares[LOW]) > 0.85 and max(shares[UNKNOWN]) < 0.65
    assert len(shares[LOW]) > 2 * len(shares[UNKNOWN]) > 50
    assert min(starts) == 0 and max(starts) >= 30


def test_gain_speed_and_noise_fill_their_ranges():
    clips = [x for x, label in mixed(word(LOW), Variation(6, 0, (20, 20))) if label == LOW]
    gains = [20 * np.log10(tone_levels(x)[:, LOW].max() / 0.2) for x in clips]
    np.testing.assert_allclose([min(gains), max(gains)], [-6, 6], atol=0.5)

    clips = [x for x, label in mixed(word(LOW), Variation(0, 0.2, (20, 20))) if label == LOW]
    pitches = [2 * np.abs(np.fft.rfft(x))[:700].argmax() for x in clips]
    np.testing.assert_allclose([min(pitches), max(pitches)], [800, 1200], atol=20)

    hum = clip(glide(3000, 3000, seconds=1))
    clips = [x for x, _ in mixed(word(LOW), Variation(0, 0, (10, 30)), [hum])]
    levels = np.array([np.quantile(tone_levels(x)[:, HIGH], 0.9) for x in clips]) / 0.2
    assert 20 * np.log10(levels.max()) == pytest.approx(-10, abs=1)
    assert np.mean(levels > 10 ** (-31 / 20)) > 0.7 and (levels < 1e-3).any()


class Ear(Listener):
    """Takes the pitch of each frame for the class in `heard_as`, and keeps the stream."""

    def __init__(self, heard_as):
        detector = Detector((HIGH, LOW), 1, smoothing=1, threshold=0.5, pause_runs=0)
        self.record = SoundRecord(LogMel(RATE, FRAME, FRAME, 4), 50, CLASSES, detector)
        self._heard_as = np.array(heard_as)

    def logits(self, chunks):
        self.stream = np.concatenate(list(chunks)) / 32768
        levels = tone_levels(self.stream)
        levels[:, SILENCE] = 0.1
        return 3 * np.eye(4)[self._heard_as[levels.argmax(1)]]


WORDS = [word(HIGH)] * 5 + [word(LOW)] * 3 + [word(UNKNOWN)] * 10


@pytest.mark.parametrize(
    "heard_as, hits, false_accepts",
    [
        ([SILENCE, UNKNOWN, HIGH, LOW], 8, 0),
        ([SILENCE, LOW, HIGH, LOW], 8, 10),
        ([SILENCE, UNKNOWN, HIGH, HIGH], 5, 3),
        ([UNKNOWN, SILENCE, UNKNOWN, SILENCE], 0, 0),
    ],
)
def test_a_stream_counts_hits_and_false_accepts(heard_as, hits, false_accepts):
    played = Trial(Ear(heard_as), Corpus(CLASSES, WORDS, [clip(hiss(1))]))
    assert played.metrics(0.5) == {
        "threshold": 0.5,
        "hits": hits,
        "keywords": 8,
        "false_accepts": false_accepts,
        "false_accepts_an_hour": pytest.approx(false_accepts * 3600 / (18 * 2)),
    }
    assert played.tally(0.9) == (0.9, 0, 0)


def test_the_noise_of_a_stream_lies_20_to_35_db_below_each_word():
    ear = Ear(range(4))
    Trial(ear, Corpus(CLASSES, WORDS * 3, [clip(hiss(1))]))
    below = 20 * np.log10(0.2 / np.sqrt(2) / ear.stream.reshape(54, -1)[:, RATE:].std(1))
    np.testing.assert_allclose([below.min(), below.max()], [20, 35], atol=1)


def test_a_long_list_of_unknown_words_leaves_room_for_keywords(monkeypatch):
    monkeypatch.setattr(trial, "_MOST_WORDS", 10)
    played = Trial(Ear(range(4)), Corpus(CLASSES, WORDS + [word(UNKNOWN)] * 500, []))
    assert (played.words, played.keywords) == (10, 5)


def test_the_threshold_keeps_away_from_both_kinds_of_error():
    hits, false_accepts = [50] * 10 + [40, 20, 0], [9, 4, 1] + [0] * 10
    tallies = [Tally(n, *pair) for n, pair in enumerate(zip(hits, false_accepts, strict=True))]
    assert best_threshold(tallies, 3) == 6
    assert best_threshold(tallies, 0) == 4
