"""The arguments of `export` that shape the file."""

import dataclasses
from collections.abc import Iterable

from lingvo_lite.hyperparams import keys
from lingvo_lite.hyperparams.checks import is_whole
from lingvo_lite.interface import Shape
from lingvo_lite.runtime.runner import RUNTIMES
from lingvo_lite.tflite.precisions import PRECISIONS


@dataclasses.dataclass(frozen=True)
class Options:
    precision: str
    batch_size: int | None = 1
    float_io: bool = False
    target: str = "litert"
    stream_frames: int | None = None

    def __post_init__(self) -> None:
        for key, choices in (("precision", PRECISIONS), ("target", RUNTIMES)):
            if (value := getattr(self, key)) not in choices:
                hint = keys.suggest(str(value), choices)
                raise ValueError(f"{key}={value!r:.80} is unknown. {hint}")
        for key in ("batch_size", "stream_frames"):
            if (value := getattr(self, key)) is not None and not is_whole(value, 1):
                raise ValueError(f"{key}={value!r} must be a positive whole number, or None.")
        if self.batch_size is None and (self.stream_frames or self.target == "micro"):
            raise ValueError("batch_size=None cannot stream or run on Micro. Give a number.")
        if self.target == "micro" and self.precision in ("float16", "dynamic"):
            raise ValueError(
                f"precision={self.precision!r} quantizes only the weights, and TFLite Micro has no "
                "kernels for that. Use 'int8', 'int16x8' or 'float32'."
            )

    @property
    def bits(self) -> int | None:
        """Of the activations, if they are integers."""
        return {"int8": 8, "int16x8": 16}.get(self.precision)

    def shapes(self, declared: Iterable[Shape]) -> list[Shape]:
        """Returns the shapes of the file's inputs, for those of the model's."""
        return [(shape[0] or self.batch_size, *shape[1:]) if shape else () for shape in declared]
