"""What kind of file the compiler is to make."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Literal

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.nests import Shape
from lingvo_lite.hyperparams.checks import is_whole
from lingvo_lite.ir.graph import Graph
from lingvo_lite.runtime.runner import RUNTIMES
from lingvo_lite.tflite.builtins import PRECISIONS

WeightBits = int | Mapping[str, int]
WEIGHT_BITS_RULE = "must be 8 or 4, or a dict that gives one of these for layers by name."


@dataclasses.dataclass(frozen=True)
class Goal:
    """The quality that the compiler reaches by keeping layers at a higher precision.

    Attributes:
        least_db: What every output must have.
        margin_db: How far above that the search aims, since other samples give other figures.
        classifiers: In the repair of a ruined file: for each output, whether its agreement counts.
    """

    least_db: float
    margin_db: float = 1.0
    classifiers: Sequence[bool] | None = None

    @property
    def is_repair(self) -> bool:
        return self.classifiers is not None

    @classmethod
    def of(cls, min_snr_db: float | None) -> "Goal | None":
        if min_snr_db is None:
            return None
        is_number = isinstance(min_snr_db, numbers.Real) and not isinstance(min_snr_db, bool)
        if not is_number or not math.isfinite(min_snr_db):
            raise UserError(
                f"min_snr_db={min_snr_db!r:.80} must be a number of decibels, such as 30."
            )
        return cls(min_snr_db)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The first fields are arguments of `export`."""

    precision: str
    batch_size: int | None = 1
    float_io: bool = False
    stream_frames: int | None = None
    float_layers: Sequence[str] = ()
    weight_bits: WeightBits = 8
    goal: Goal | None = None
    refines: bool = True
    """Whether calibration lowers the error. A file that is only measured for its size need not."""
    approximates: bool = True
    """Whether a function without an integer kernel becomes an approximation in integers."""

    def __post_init__(self) -> None:
        _require_choice("precision", self.precision, PRECISIONS)
        for key in ("batch_size", "stream_frames"):
            if (value := getattr(self, key)) is not None and not is_whole(value, 1):
                raise UserError(f"{key}={value!r} must be a positive whole number, or None.")
        names = self.float_layers
        if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
            raise UserError(f"float_layers={names!r:.80} must be a list of layer names.")
        if not are_weight_bits(self.weight_bits):
            raise UserError(f"weight_bits={self.weight_bits!r:.80} {WEIGHT_BITS_RULE}")
        if asks_for_int4(self.weight_bits) and self.precision not in ("int8", "dynamic"):
            raise UserError(
                f"weight_bits={self.weight_bits!r:.80} needs int8 or dynamic, and precision is "
                f"{self.precision!r}. Use precision='int8' with `samples`."
            )

    def require_target(self, target: str) -> None:
        """Refuses a runtime that is unknown, or that cannot run such a file."""
        _require_choice("target", target, RUNTIMES)
        if self.batch_size is None and (self.stream_frames or target == "micro"):
            raise UserError("batch_size=None cannot stream or run on Micro. Give a number.")
        if target == "micro" and self.precision in ("float16", "dynamic"):
            raise UserError(
                f"precision={self.precision!r} quantizes only the weights, and TFLite Micro has no "
                "kernels for that. Use 'int8', 'int16x8' or 'float32'."
            )

    @property
    def bits(self) -> int | None:
        """The width of the activations, or None if they are floats."""
        return {"int8": 8, "int16x8": 16}.get(self.precision)

    @property
    def storage(self) -> Literal["rounded", "float16"]:
        return "float16" if self.precision == "float16" else "rounded"

    def is_as_trained(self, graph: Graph) -> bool:
        """Whether the model is quantization-aware, and its file is int8, as it was trained."""
        return graph.is_quantized and self.bits == 8

    def can_keep_layers(self, graph: Graph) -> bool:
        """Whether a goal can change the file."""
        return self.precision != "float32" and not self.is_as_trained(graph)

    def input_shapes(self, graph: Graph) -> list[Shape]:
        """Returns the shapes of the graph's inputs, with the file's batch size."""
        declared = (tensor.shape for tensor in graph.inputs)
        return [(shape[0] or self.batch_size, *shape[1:]) if shape else () for shape in declared]

    def in_float(self) -> "Recipe":
        """Returns the recipe of a plain float file with the same batch size."""
        return Recipe("float32", self.batch_size)


def are_weight_bits(given: object) -> bool:
    if not isinstance(given, Mapping):
        return _is_width(given)
    return all(isinstance(name, str) and _is_width(bits) for name, bits in given.items())


def asks_for_int4(weight_bits: WeightBits) -> bool:
    return 4 in weight_bits.values() if isinstance(weight_bits, Mapping) else weight_bits == 4


def _is_width(bits: object) -> bool:
    return is_whole(bits, 1) and bits in (4, 8)


def _require_choice(key: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UserError(f"{key}={value!r:.80} is unknown. {wording.suggest(str(value), choices)}")
