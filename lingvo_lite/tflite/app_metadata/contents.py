"""What the metadata tells an app."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Normalization:
    """`input = (pixel - mean) / std`, with one value for all channels, or one for each."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def of_pixel(self, pixel: float) -> np.ndarray:
        return (pixel - np.array(self.mean)) / self.std

    @property
    def is_uniform(self) -> bool:
        return len(set(self.mean)) == len(set(self.std)) == 1

    def __str__(self) -> str:
        return f"(pixel - {_text(self.mean)}) / {_text(self.std)}"


RAW_PIXELS = Normalization((0.0,), (1.0,))


def _text(values: tuple[float, ...]) -> str:
    text = ", ".join(f"{value:g}" for value in values)
    return text if len(values) == 1 else f"[{text}]"


@dataclasses.dataclass(frozen=True)
class AppMetadata:
    model_name: str = ""
    normalization: dict[str, Normalization] = dataclasses.field(default_factory=dict)
    """The normalization of each image input, by its name."""
    labels: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """The labels of each output that has some, by its name."""
    stored: tuple[bytes, dict[str, bytes]] | None = dataclasses.field(default=None, repr=False)
    """Another file's flatbuffer and the files in its archive, which are passed on as they are."""

    def __bool__(self) -> bool:
        return bool(self.normalization or self.labels or self.stored)
