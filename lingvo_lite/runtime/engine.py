"""The small interface that every runtime stands behind."""

import abc
from collections.abc import Sequence

import numpy as np

from lingvo_lite.runtime import timing


class Engine(abc.ABC):
    """A file that is loaded on a runtime. It deals in the values that the file stores."""

    @abc.abstractmethod
    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Runs once, on arrays of the file's own types."""

    @abc.abstractmethod
    def invoke(self) -> None:
        """Runs again on the last inputs."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Gives the file's variables the values that they had before the first run."""

    def mean_ms(self, seconds: float) -> float:
        """Repeats the last run for about `seconds`, and returns its mean time."""
        return timing.mean_ms(self.invoke, seconds)

    def tensor(self, index: int) -> np.ndarray:
        """Returns a tensor of the last run, on a runtime that can keep them all."""
        raise NotImplementedError(f"{type(self).__name__} keeps no tensors.")

    def shapes(self) -> dict[int, tuple[int, ...]]:
        """Returns the shape of each tensor, on a runtime that works them out itself."""
        raise NotImplementedError(f"{type(self).__name__} takes the shapes from the file.")

    @property
    def arena_bytes(self) -> int | None:
        """The memory that the file needs, on a runtime that works in one fixed block."""
        return None
