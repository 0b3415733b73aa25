"""Examples that come as a folder of sound files."""

import dataclasses
import numbers
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from lingvo_lite import hyperparams
from lingvo_lite.common import wording
from lingvo_lite.data.division import TRAIN
from lingvo_lite.data.files import sounds
from lingvo_lite.data.files.listing import UnreadableError
from lingvo_lite.data.folders.class_names import NOISE, SILENCE, UNKNOWN
from lingvo_lite.data.folders.layout import Layout
from lingvo_lite.sound.corpus import Corpus
from lingvo_lite.sound.detector import Detector
from lingvo_lite.sound.features import LogMel, from_pcm, to_pcm
from lingvo_lite.sound.mixing import Mixer, Variation
from lingvo_lite.sound.record import SoundRecord
from lingvo_lite.training.sources.folders import Folder
from lingvo_lite.training.sources.sound_library import SoundLibrary
from lingvo_lite.training.sources.splits import Splits
from lingvo_lite.training.sources.store import Store

_CLIPS_A_CALL = 32
_RUNS_A_CLIP = 10


@dataclasses.dataclass(frozen=True)
class SoundSplits(Splits):
    """Splits that keep their sound, so that a run can play it as a stream."""

    _: dataclasses.KW_ONLY
    corpora: Mapping[str, Corpus]
    record: SoundRecord
    false_accept_cost: float


class WavFolder(Folder):
    """Sounds of any rate, depth and channel count, as log mel spectra `[time, mel_bins, 1]`.

    A short clip is padded with silence at its end, and a long one gives its loudest stretch. The
    folders `_background_noise_`, `_silence_` and `_unknown_` mean what they do in Speech Commands.
    """

    _SUFFIXES = sounds.SUFFIXES
    _NOT_CLASSES = (NOISE,)

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("sample_rate", 16000, "The model's sample rate, in Hz. Files are resampled to it.")
        p.Define("frames", 49, "Number of frames of a clip.")
        p.Define("frame_ms", 32, "Length of a frame's Hann window.")
        p.Define("step_ms", 20, "Time from one frame to the next.")
        p.Define("mel_bins", 20, "Number of mel bands, from 20 Hz to half the sample rate.")
        p.Define("keywords", (), "The classes to hear, or () for all. Others become _unknown_.")
        p.Define("vary", True, "In training, vary each clip's position, gain, speed and noise.")
        p.Define("gain_db", 6, "The most that a training clip is made louder or quieter.")
        p.Define("speed_change", 0.0, "The most that its speed and pitch change, as a share.")
        p.Define(
            "snr_db",
            (5, 40),
            "The noise is quieter than the word by a number of decibels in this range.",
        )
        p.Define("false_accept_cost", 3, "How many missed keywords are as bad as one false accept.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        super().__init__(params)
        for key in ("frames", "frame_ms", "step_ms", "mel_bins"):
            self._require_count(key)
        self._require_count("sample_rate", 1000)
        self._require_flags("vary")
        self._require_number("gain_db", 0, 60)
        self._require_number("speed_change", 0, 0.5)
        self._require_number("false_accept_cost", 0, 1000)
        snr = params.snr_db
        holds = isinstance(snr, tuple | list) and all(isinstance(n, numbers.Real) for n in snr)
        holds = holds and len(snr) == 2 and -60 <= snr[0] <= snr[1] <= 120
        self._require(holds, "snr_db", "must be the least and the most decibels, like (5, 40).")
        holds = isinstance(params.keywords, tuple | list)
        self._require(holds, "keywords", "must be a list of classes, like ['yes', 'no'].")
        rate = params.sample_rate
        length, step = rate * params.frame_ms // 1000, rate * params.step_ms // 1000
        self._features = LogMel(*map(int, (rate, length, step, params.mel_bins)))
        self._length = self._features.samples_in(params.frames)

    def _stored(self, path: Path) -> np.ndarray:
        samples = sounds.read(path, self.params.sample_rate)
        return self._input(from_pcm(to_pcm(sounds.loudest_stretch(samples, self._length))))

    def _input(self, samples: np.ndarray) -> np.ndarray:
        return self._features(np.pad(samples, (0, self._length - len(samples))))[..., None]

    def load(self, seed: int = 0, validation_share: float = 0.0) -> Splits:
        found = self._scan()
        corpora = self._corpora(found, validation_share)
        self._require(TRAIN in corpora, "test_share", "leaves nothing to train on. Lower it.")
        training, store = corpora[TRAIN], Store()
        members = [(split, x) for split, corpus in corpora.items() for x in corpus.examples]
        for _, example in members:
            store.append(self._input(example.clip.samples()))
        labels, names = np.array([x.label for _, x in members]), [split for split, _ in members]
        splits = self._splits(store, labels, list(training.classes), names, seed)
        for name, count in zip(splits.classes, splits.counts[TRAIN], strict=True):
            if not count:
                self._fail(f"every file of {name!r} is held out. Add more, or from more speakers.")
        train = self._varied(training, seed) if self.params.vary else splits.train
        notes = [*found.notes, *_what_listening_lacks(training)]
        splits = dataclasses.replace(splits, train=train, skipped=found.skipped, notes=notes)
        return self._for_listening(splits, corpora)

    def _corpora(self, found: Layout, validation_share: float) -> dict[str, Corpus]:
        """Reads and divides the files, and moves the unreadable ones to `found.skipped`."""
        library = SoundLibrary(self.params.sample_rate, self._length)
        heard = self._heard_classes(found)
        digests = self._read_each(
            found, lambda f: library.add(f.path, f.label if f.label in heard else UNKNOWN)
        )
        for path in found.set_aside:
            try:
                library.add_noise(path, path.relative_to(self._root).parts[:-1])
            except UnreadableError as error:
                found.skipped.append(error.skipped)
        if library.shortened:
            found.notes.append(
                f"{library.shortened:,} of the files last two clips or more, and give only their "
                f"loudest {self._length / self.params.sample_rate:.2f} s."
            )
        return library.corpora(self._divide_files(found, digests, validation_share))

    def _heard_classes(self, found: Layout) -> list[str]:
        """Returns the classes that keep their names."""
        named = [unicodedata.normalize("NFC", str(word)) for word in self.params.keywords]
        classes = found.classes
        for word in named:
            if word not in classes:
                hint = wording.suggest(word, classes)
                self._require(False, "keywords", f"names {word!r}, which is no class. {hint}")
        return [*named, SILENCE] if named else classes

    def _varied(self, corpus: Corpus, seed: int) -> tf.data.Dataset:
        """Returns the training examples, shuffled and mixed anew in every epoch."""
        p, size = self.params, len(corpus.examples)
        mixer = Mixer(corpus, self._length, Variation(p.gain_db, p.speed_change, p.snr_db))

        def mix(indices: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            examples = (corpus.examples[index] for index in indices)
            clips, labels = zip(*map(mixer, examples, seeds.tolist()), strict=True)
            return self._features(np.stack(clips))[..., None], np.array(labels, np.int32)

        def batch(indices: tf.Tensor, seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            x, y = tf.numpy_function(mix, [indices, seeds], [tf.float32, tf.int32])
            return tf.ensure_shape(x, (None, p.frames, p.mel_bins, 1)), tf.ensure_shape(y, [None])

        order = tf.data.Dataset.range(size).shuffle(size, seed)
        seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
        mixed = tf.data.Dataset.zip(order, seeds).batch(_CLIPS_A_CALL).map(batch).unbatch()
        return mixed.apply(tf.data.experimental.assert_cardinality(size))

    def _for_listening(self, splits: Splits, corpora: Mapping[str, Corpus]) -> Splits:
        frames = int(self.params.frames)
        frames_per_run = max(1, round(frames / _RUNS_A_CLIP))
        detector = Detector.for_clips(corpora[TRAIN].keywords, frames, frames_per_run)
        try:
            record = SoundRecord(self._features, frames, tuple(splits.classes), detector)
        except ValueError as error:
            note = f"The file will classify clips, but its C will have no net_listen: {error}."
            return dataclasses.replace(splits, notes=[*splits.notes, note])
        cost = self.params.false_accept_cost
        return SoundSplits(**vars(splits), corpora=corpora, record=record, false_accept_cost=cost)


def _what_listening_lacks(corpus: Corpus) -> Iterator[str]:
    if not corpus.noises:
        yield (
            f"There is no {NOISE} folder, so a listening device will take noise for keywords. "
            "Add a few minutes of sound from where it will be."
        )
    if UNKNOWN not in corpus.classes:
        yield (
            f"There is no {UNKNOWN} folder, so a listening device will take other words for "
            "keywords. Add some, or name only some of the classes in data.keywords."
        )
