"""The sound of one split, sorted by the conventions of the Speech Commands data set."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lingvo_lite.data.folders.class_names import SILENCE, UNKNOWN
from lingvo_lite.sound.clips import Clip


class Example(NamedTuple):
    """A clip and its class. A passage is some seconds of a long recording without keywords."""

    clip: Clip
    label: int
    is_passage: bool = False

    def clips(self, length: int) -> int:
        """Returns how many clips of `length` samples it gives."""
        return max(1, self.clip.length // length)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Labelled clips, and the noise that may be mixed into them."""

    classes: Sequence[str]
    examples: Sequence[Example]
    noises: Sequence[Clip]

    @property
    def keywords(self) -> tuple[int, ...]:
        return tuple(i for i, name in enumerate(self.classes) if name not in (SILENCE, UNKNOWN))

    @property
    def words(self) -> list[Example]:
        """The examples of keywords and of unknown words."""
        return [x for x in self.examples if self.classes[x.label] != SILENCE and not x.is_passage]

    @property
    def passages(self) -> list[Example]:
        return [example for example in self.examples if example.is_passage]

    def any_noise(self, length: int, rng: np.random.Generator) -> np.ndarray:
        """Returns a stretch of the corpus's noise, or white noise if it has none."""
        if not self.noises:
            return rng.standard_normal(length, np.float32)
        return self.noises[int(rng.integers(len(self.noises)))].excerpt(length, rng)

    def label_of(self, *names: str) -> int | None:
        """Returns the index of the first of these classes that there is."""
        return next((self.classes.index(name) for name in names if name in self.classes), None)
