"""Mixing training clips, and counting what is heard in a stream."""

import dataclasses

import numpy as np
import pytest
import scipy

from lingvo_lite.data.files.spool import Spool
from lingvo_lite.sound import rooms, sampling, trial
from lingvo_lite.sound.acoustics import Acoustics
from lingvo_lite.sound.clips import Clip
from lingvo_lite.sound.corpus import Corpus, Example
from lingvo_lite.sound.detector import Detector
from lingvo_lite.sound.features import LogMel, to_pcm
from lingvo_lite.sound.listener import Listener
from lingvo_lite.sound.mining import Miner
from lingvo_lite.sound.mixing import Mixer
from lingvo_lite.sound.record import SoundRecord
from lingvo_lite.sound.trial import Hearing, WordTrial
from tests.sound.words import RATE, glide, hiss

CLASSES = ("_silence_", "_unknown_", "high", "low")
SILENCE, UNKNOWN, HIGH, LOW = range(4)
HERTZ = {UNKNOWN: 2000, HIGH: 3000, LOW: 1000}
FRAME = 80
DRY = Acoustics(RATE, gain_db=(0, 0), speed_change=0, snr_db=(20, 20), room_share=0)


def clip(samples):
    return Clip.stored(to_pcm(samples), RATE, Spool(1 << 20))


def word(label):
    return Example(clip(np.pad(glide(HERTZ[label], HERTZ[label]), 400)), label)


def tone_levels(samples):
    """Returns each frame's amplitude at the pitch of each class, and at 0 Hz for silence."""
    spectra = np.abs(np.fft.rfft(samples.reshape(-1, FRAME))) * 2 / FRAME
    return spectra[:, [HERTZ.get(label, 0) * FRAME // RATE for label in range(4)]]


def mixed(example, noises=(), **changes):
    # The only possible neighbour has another pitch.
    mixer = Mixer(Corpus(CLASSES, [word(UNKNOWN)], noises), dataclasses.replace(DRY, **changes))
    clips = [mixer(example, 800, 4000, np.random.default_rng(seed)) for seed in [0, *range(200)]]
    np.testing.assert_array_equal(clips[0][0], clips[1][0])
    return [(samples[800:], label) for samples, label in clips]


def test_a_whole_keyword_keeps_its_class_and_a_piece_is_unknown():
    shares, starts = {LOW: [], UNKNOWN: []}, []
    for samples, label in mixed(word(LOW)):
        levels = tone_levels(samples)[:, LOW] / 0.2
        shares[label].append(levels.sum() / 20)
        starts += [levels.round().argmax()] * (label == LOW)
    assert min(shares[LOW]) > 0.85 and max(shares[UNKNOWN]) < 0.65
    assert len(shares[LOW]) > 2 * len(shares[UNKNOWN]) > 50
    assert min(starts) == 0 and max(starts) >= 30


def test_gain_speed_and_noise_fill_their_ranges():
    clips = [x for x, label in mixed(word(LOW), gain_db=(-30, 6)) if label == LOW]
    gains = [20 * np.log10(tone_levels(x)[:, LOW].max() / 0.2) for x in clips]
    np.testing.assert_allclose([min(gains), max(gains)], [-30, 6], atol=1)

    clips = [x for x, label in mixed(word(LOW), speed_change=0.2) if label == LOW]
    pitches = [2 * np.abs(np.fft.rfft(x))[:700].argmax() for x in clips]
    np.testing.assert_allclose([min(pitches), max(pitches)], [800, 1200], atol=20)

    hum = clip(glide(3000, 3000, seconds=1))
    clips = [x for x, _ in mixed(word(LOW), [hum], snr_db=(10, 30))]
    levels = np.array([np.quantile(tone_levels(x)[:, HIGH], 0.9) for x in clips]) / 0.2
    assert 20 * np.log10(levels.max()) == pytest.approx(-10, abs=1)
    assert np.mean(levels > 10 ** (-31 / 20)) > 0.7 and (levels < 1e-3).any()


def test_rooms_echo_for_as_long_as_real_ones_and_keep_the_loudness():
    sound, seconds = hiss(2).astype(np.float32), []
    band = scipy.signal.butter(4, [120, 1600], "band", fs=RATE, output="sos")
    for room in range(40):
        # This is Schroeder's measure, from the decay between 15 and 30 dB.
        left = np.cumsum(rooms.response(room, RATE)[::-1] ** 2)[::-1]
        seconds.append(4 * np.sum((left < left[0] / 10**1.5) & (left > left[0] / 1e3)) / RATE)
        heard, dry = (
            scipy.signal.sosfilt(band, x) for x in (rooms.heard_in(room, sound, RATE), sound)
        )
        assert heard.std() / dry.std() == pytest.approx(1, abs=0.1)
    assert 0.05 < min(seconds) < 0.25 and 0.6 < max(seconds) < 1
    assert not {*rooms.TRAINING_ROOMS} & {*rooms.HELD_OUT_ROOMS}


def test_the_share_of_rooms_is_that_of_clips_with_an_echo():
    def echoes(share):
        clips = [
            x for x, label in mixed(word(LOW), room_share=share, snr_db=(99, 99)) if label == LOW
        ]
        return np.mean([np.sum(tone_levels(x)[:, LOW] > 0.004) > 23 for x in clips])

    assert echoes(0) < 0.05 and 0.25 < echoes(0.5) < 0.55


def test_an_offset_makes_no_click_at_the_ends_of_a_word():
    raised = Example(clip(word(LOW).clip.samples() + 0.3), LOW)
    assert max(tone_levels(x)[:, SILENCE].max() for x, _ in mixed(raised)) < 0.1


def passage(samples):
    return Example(clip(samples), UNKNOWN, is_passage=True)


def test_rare_keywords_are_drawn_often_and_more_talk_does_not_lengthen_an_epoch():
    words = [word(HIGH)] * 2 + [word(LOW)] * 20 + [word(UNKNOWN)] * 50
    corpora = [Corpus(CLASSES, words + [passage(hiss(8))] * n, []) for n in (500, 5000)]
    labels = [example.label for example in corpora[0].examples]
    shares = np.bincount(labels, sampling.balanced_chances(corpora[0]))
    np.testing.assert_allclose(shares, [0, 0.5, 0.25, 0.25])
    assert len({sampling.balanced_epoch_size(corpus, RATE) for corpus in corpora}) == 1


def augmenter(examples, tempo_change=0.0, has_masks=False):
    features = LogMel(RATE, FRAME, FRAME, 20)
    corpus = Corpus(CLASSES, examples, [])
    return sampling.Augmenter(corpus, features, 50, DRY, tempo_change, 0, has_masks)


def test_tempo_changes_a_words_length_and_not_its_pitch():
    varied, lengths = augmenter([word(UNKNOWN)], tempo_change=0.25), []
    for seed in range(100):
        features, label = varied.clip(word(LOW), np.random.default_rng(seed))
        if label == LOW:
            assert features[:, :12].max(0).argmax() == 9
            lengths.append(np.sum(features[:, 9] > 0.6))
    assert min(lengths) <= 17 and max(lengths) >= 25


def test_masks_hide_a_little_and_leave_the_original():
    masking, features = augmenter([word(LOW)], has_masks=True), hiss(1)[:1000].reshape(50, 20)
    kept = features.copy()
    hidden = [
        np.mean(masking.masked(features, np.random.default_rng(n)) != kept) for n in range(99)
    ]
    assert min(hidden) == 0 and 0.1 < max(hidden) < 0.25 and (features == kept).all()


def test_mining_finds_a_rare_sound_alike_and_keeps_it():
    talk = [passage(hiss(8)) for _ in range(40)]
    talk[7] = passage(hiss(8) + np.pad(glide(1000, 1000), (30_000, 32_400)))
    miner, resumed = (Miner(augmenter([word(LOW), *talk]), 0.25, seed=0) for _ in range(2))

    def share_alike(miner):
        clips, labels = miner.draw(500, step=0)
        assert (labels == UNKNOWN).all()
        return np.mean(clips[:, :, 9].max((1, 2)) > 0.6)

    for epoch in range(8):
        miner.search(lambda x: np.outer(x[:, :, 9].max((1, 2)), np.eye(4)[LOW]), epoch)
    # One window in 500 has the tone.
    assert share_alike(miner) > 0.1
    resumed.restore(miner.state())
    assert share_alike(resumed) == share_alike(miner)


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
    played = WordTrial(Ear(heard_as), Corpus(CLASSES, WORDS, [clip(hiss(1))]))
    assert (played.tally(0.5), played.keywords) == ((0.5, hits, false_accepts), 8)
    assert played.rate(0.5).an_hour == pytest.approx(false_accepts * 3600 / (18 * 2))
    assert played.tally(0.9) == (0.9, 0, 0)


def test_the_noise_of_a_stream_lies_20_to_35_db_below_each_word():
    ear = Ear(range(4))
    WordTrial(ear, Corpus(CLASSES, WORDS * 3, [clip(hiss(1))]))
    below = 20 * np.log10(0.2 / np.sqrt(2) / ear.stream.reshape(54, -1)[:, RATE:].std(1))
    np.testing.assert_allclose([below.min(), below.max()], [20, 35], atol=1)


def test_a_long_list_of_unknown_words_leaves_room_for_keywords(monkeypatch):
    monkeypatch.setattr(trial, "_MOST_WORDS", 10)
    played = WordTrial(Ear(range(4)), Corpus(CLASSES, WORDS + [word(UNKNOWN)] * 500, []))
    assert (played.words, played.keywords) == (10, 5)


def test_the_rate_is_that_of_the_long_recordings_if_there_are_any():
    talk = passage(np.tile(np.pad(glide(1000, 1000), 11_200), 4))
    heard = Hearing(Ear(range(4)), Corpus(CLASSES, [*WORDS, talk, talk], [])).metrics(0.5)
    assert (heard["hits"], heard["false_accepts"], heard["false_accepts_an_hour"]) == (8, 8, 1200)
    assert heard["hours"] == pytest.approx(24 / 3600)
