"""The precision of a node that does not have its file's, and why."""

import enum
from typing import Literal, NamedTuple, get_args

PrecisionName = Literal["int4", "int8", "int16x8", "dynamic", "float32"]
"""From the lowest to the highest."""


class Reason(enum.Enum):
    """The values are for the user to read."""

    FLOAT_LAYERS = "float_layers"
    WEIGHT_BITS = "weight_bits"
    MIN_SNR_DB = "min_snr_db"
    REPAIR = "repair"
    MODEL = "the model computes it in float"
    RAW_INPUT = "it prepares a raw input"
    EXACT = "it holds indices, distances or masked scores"
    DETECTION = "it ranks or decodes detections"
    FASTER = "LiteRT runs it faster in float"
    NO_KERNEL = "the target has no integer kernel"

    @property
    def is_chosen(self) -> bool:
        """Whether an option or a search chose the layer, so that the report lists it."""
        return self in (Reason.FLOAT_LAYERS, Reason.WEIGHT_BITS, Reason.MIN_SNR_DB, Reason.REPAIR)


class Precision(NamedTuple):
    name: PrecisionName
    reason: Reason

    @property
    def rank(self) -> tuple[int, bool]:
        return get_args(PrecisionName).index(self.name), self.reason.is_chosen
