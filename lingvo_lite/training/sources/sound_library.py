"""Decodes a folder's sound files into the clips and the noise of each split."""

import collections
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from lingvo_lite.data.division import SPLITS, TEST, TRAIN, VALIDATION, digest
from lingvo_lite.data.files import sounds
from lingvo_lite.data.files.listing import UnreadableError
from lingvo_lite.data.files.spool import Spool
from lingvo_lite.data.folders.class_names import SILENCE, UNKNOWN
from lingvo_lite.data.folders.split_folders import is_only_a_split, split_named
from lingvo_lite.sound.clips import Clip
from lingvo_lite.sound.corpus import Corpus, Example
from lingvo_lite.sound.features import to_pcm
from lingvo_lite.training.sources.store import MOST_BYTES_IN_MEMORY

_HELD_OUT_NOISE = 0.15
_SHORTEST_NOISE_SECONDS = 0.1


class SoundLibrary:
    """Decodes each file once. A clip has at most `length` samples."""

    def __init__(self, sample_rate: int, length: int) -> None:
        self._sample_rate, self._length = sample_rate, length
        self._spool = Spool(MOST_BYTES_IN_MEMORY)
        self._clips: dict[str, list[tuple[Clip, str]]] = collections.defaultdict(list)
        self._noises: dict[str, list[Clip]] = collections.defaultdict(list)
        self._files: list[list[tuple[Clip, str]]] = []
        self._noise_files: dict[int, tuple[Clip, set[str]]] = {}
        self.shortened = 0
        """How many files were much longer than the one clip that they gave."""

    def add(self, path: Path, label: str) -> int:
        """Takes a file's loudest stretch, or all of a long recording that holds no keyword.

        Returns:
            A digest of the sound that was taken, without the silence around it.
        """
        samples, length = sounds.read(path, self._sample_rate), self._length
        count = len(samples) // length
        if count > 1 and label in (SILENCE, UNKNOWN):
            parts = list(samples[: count * length].reshape(count, length))
        else:
            parts = [sounds.loudest_stretch(samples, length)]
            self.shortened += count > 1
        self._files.append([(self._stored(part), label) for part in parts])
        return digest(np.trim_zeros(to_pcm(np.concatenate(parts))))

    def add_noise(self, path: Path, folders: Sequence[str]) -> None:
        """Takes a noise file, for the split that `folders` name. Its copies count as one file."""
        samples = sounds.read(path, self._sample_rate)
        if len(samples) < _SHORTEST_NOISE_SECONDS * self._sample_rate:
            raise UnreadableError(path, f"noise must last at least {_SHORTEST_NOISE_SECONDS} s")
        named = {split_named(folder) for folder in folders if is_only_a_split(folder)}
        if (content := digest(samples)) not in self._noise_files:
            self._noise_files[content] = self._stored(samples), set()
        self._noise_files[content][1].add(
            next((s for s in (TEST, VALIDATION) if s in named), TRAIN)
        )

    def _share_out(self, noise: Clip, homes: set[str]) -> None:
        """Gives the end of a noise to the held-out splits, unless it lies in just one of them."""
        held_out = [split for split in (TEST, VALIDATION) if split in self._clips]
        if TRAIN not in homes and len(homes) == 1:
            self._noises[next(iter(homes & {*held_out}), TEST)].append(noise)
            return
        samples = noise.samples()
        size = int(_HELD_OUT_NOISE * len(samples))
        for split in held_out:
            self._noises[split].append(self._stored(samples[-size:]))
            samples = samples[:-size]
        self._noises[TRAIN].append(self._stored(samples))

    def corpora(self, splits: Iterable[str]) -> dict[str, Corpus]:
        """Returns the sound of each split that has any, given the split of each added file."""
        for split, clips in zip(splits, self._files, strict=True):
            self._clips[split] += clips
        for noise, homes in self._noise_files.values():
            self._share_out(noise, homes)
        names = {label for clips in self._clips.values() for _, label in clips}
        classes = sorted(names | {SILENCE} if TRAIN in self._noises else names)
        indices = {name: index for index, name in enumerate(classes)}
        corpora = {}
        for split in filter(self._clips.__contains__, SPLITS):
            clips = self._clips[split]
            noises = self._noises.get(split) or [clip for clip, name in clips if name == SILENCE]
            if TRAIN in self._noises:
                clips = clips + self._silences([name for _, name in clips], noises)
            examples = [Example(clip, indices[name]) for clip, name in clips]
            corpora[split] = Corpus(classes, examples, noises)
        return corpora

    def _silences(self, labels: Collection[str], noises: Sequence[Clip]) -> list[tuple[Clip, str]]:
        """Cuts clips from the noise until silence has as many as an average keyword."""
        counts, rng = collections.Counter(labels), np.random.default_rng(0)
        keywords = [count for name, count in counts.items() if name not in (SILENCE, UNKNOWN)]
        missing = round(np.mean(keywords or [len(labels)])) - counts[SILENCE]
        sources = [noises[index % len(noises)] for index in range(missing)]
        return [(self._stored(noise.excerpt(self._length, rng)), SILENCE) for noise in sources]

    def _stored(self, samples: np.ndarray) -> Clip:
        return Clip.stored(to_pcm(samples), self._sample_rate, self._spool)
