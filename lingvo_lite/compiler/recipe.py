"""The arguments of `export` that shape the file."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.nests import Shape
from lingvo_lite.compiler.apps.labels import Labels
from lingvo_lite.compiler.apps.normalization import Normalizations
from lingvo_lite.compiler.placement.weight_bits import RULE, WeightBits, asks_for_int4, is_valid
from lingvo_lite.hyperparams.checks import is_whole
from lingvo_lite.ir.graph import Graph
from lingvo_lite.runtime.runner import RUNTIMES
from lingvo_lite.tflite.builtins import PRECISIONS


@dataclasses.dataclass(frozen=True)
class Goal:
    """The quality that the export reaches by keeping layers at a higher precision."""

    least_db: float
    margin_db: float = 1.0
    """How far above `least_db` the search aims, since other samples give other figures."""
    classifiers: Sequence[bool] | None = None
    """In the repair of a ruined file: for each output, whether its agreement counts too."""


@dataclasses.dataclass(frozen=True)
class Options:
    precision: str
    batch_size: int | None = 1
    float_io: bool = False
    target: str = "litert"
    stream_frames: int | None = None
    float_layers: Sequence[str] = ()
    min_snr_db: float | None = None
    weight_bits: WeightBits = 8
    labels: Labels | None = None
    normalization: Normalizations | None = None
    goal: Goal | None = None
    """By default, `min_snr_db` sets it."""
    metadata: Mapping[str, object] = dataclasses.field(default_factory=dict)
    """More entries for this package's own record in the file."""

    def __post_init__(self) -> None:
        for key, choices in (("precision", PRECISIONS), ("target", RUNTIMES)):
            if (value := getattr(self, key)) not in choices:
                hint = wording.suggest(str(value), choices)
                raise UserError(f"{key}={value!r:.80} is unknown. {hint}")
        for key in ("batch_size", "stream_frames"):
            if (value := getattr(self, key)) is not None and not is_whole(value, 1):
                raise UserError(f"{key}={value!r} must be a positive whole number, or None.")
        names, least = self.float_layers, self.min_snr_db
        if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
            raise UserError(f"float_layers={names!r:.80} must be a list of layer names.")
        is_number = isinstance(least, numbers.Real) and not isinstance(least, bool)
        if least is not None and not (is_number and math.isfinite(least)):
            raise UserError(f"min_snr_db={least!r:.80} must be a number of decibels, such as 30.")
        if not is_valid(self.weight_bits):
            raise UserError(f"weight_bits={self.weight_bits!r:.80} {RULE}")
        if asks_for_int4(self.weight_bits) and self.precision != "int8":
            raise UserError(
                f"weight_bits={self.weight_bits!r:.80} needs int8 activations, and precision is "
                f"{self.precision!r}. Use precision='int8' with `samples`."
            )
        if self.batch_size is None and (self.stream_frames or self.target == "micro"):
            raise UserError("batch_size=None cannot stream or run on Micro. Give a number.")
        if self.target == "micro" and self.precision in ("float16", "dynamic"):
            raise UserError(
                f"precision={self.precision!r} quantizes only the weights, and TFLite Micro has no "
                "kernels for that. Use 'int8', 'int16x8' or 'float32'."
            )

    @property
    def bits(self) -> int | None:
        """The width of the activations, or None if they are floats."""
        return {"int8": 8, "int16x8": 16}.get(self.precision)

    def input_shapes(self, graph: Graph) -> list[Shape]:
        """Returns the shapes of the graph's inputs, with the file's batch size."""
        declared = (tensor.shape for tensor in graph.inputs)
        return [(shape[0] or self.batch_size, *shape[1:]) if shape else () for shape in declared]

    def in_float(self) -> "Options":
        """Returns the options of a plain float file with the same batch size."""
        return Options("float32", self.batch_size)
