"""TFLite's builtin ops that have integer kernels, and what each demands of its scales.

An op that is not listed stays in float.
"""

import enum
from typing import NamedTuple

from lingvo_lite.tflite.quant_params import QuantParams


class Scaling(enum.Enum):
    FREE = "The output may have any scale."
    SAME = "Inputs and outputs share one scale and zero point."
    FIXED = "The output's scale is prescribed."
    BELOW_ONE = "There is no float output, and the inputs' scales must be below 1."


class Weights(NamedTuple):
    """Which inputs are the data, kernel and bias, and the kernel's axis of output channels."""

    data: int
    kernel: int
    bias: int
    axis: int


class Builtin(NamedTuple):
    scaling: Scaling
    int8_version: int
    int16_version: int | None
    """The op's version with such activations, or None if there is no kernel."""
    fixed: tuple[float, int] | None = None
    weights: Weights | None = None
    interpolates: bool = False
    """Whether a SAME op makes values between the grid's points, and so rounds."""
    micro_bits: tuple[int, ...] = (8, 16)
    """The activations for which TFLite Micro has a kernel too."""

    def fixed_quant(self, bits: int) -> QuantParams | None:
        if self.fixed is None:
            return None
        return QuantParams(*self.fixed) if bits == 8 else QuantParams(1 / 32768, 0, 16)


_FREE, _SAME, _FIXED, _BELOW_ONE = Scaling

BUILTINS = {
    "CONV_2D": Builtin(_FREE, 3, 4, weights=Weights(0, 1, 2, axis=0)),
    "DEPTHWISE_CONV_2D": Builtin(_FREE, 3, 5, weights=Weights(0, 1, 2, axis=3)),
    "FULLY_CONNECTED": Builtin(_FREE, 4, 7, weights=Weights(0, 1, 2, axis=0)),
    "TRANSPOSE_CONV": Builtin(_FREE, 2, 3, weights=Weights(2, 1, 3, axis=0)),
    "ABS": Builtin(_FREE, 2, 3),
    "ADD": Builtin(_FREE, 2, 4),
    "BATCH_MATMUL": Builtin(_FREE, 2, 3),
    "EXP": Builtin(_FREE, 2, 2, micro_bits=()),
    "GELU": Builtin(_FREE, 2, None),
    "HARD_SWISH": Builtin(_FREE, 1, None),
    "LEAKY_RELU": Builtin(_FREE, 1, 2),
    "LOG": Builtin(_FREE, 2, 2, micro_bits=()),
    "MEAN": Builtin(_FREE, 2, 3),
    "MUL": Builtin(_FREE, 2, 4),
    "PRELU": Builtin(_FREE, 1, None),
    "RELU": Builtin(_FREE, 2, 3),
    "RELU6": Builtin(_FREE, 2, 3),
    "RELU_0_TO_1": Builtin(_FREE, 1, None),
    "RELU_N1_TO_1": Builtin(_FREE, 1, None),
    "RSQRT": Builtin(_FREE, 2, None),
    "SQUARED_DIFFERENCE": Builtin(_FREE, 2, None),
    "SUB": Builtin(_FREE, 2, 3),
    "SUM": Builtin(_FREE, 2, None),
    "L2_NORMALIZATION": Builtin(_FIXED, 2, None, fixed=(1 / 128, 0)),
    "LOGISTIC": Builtin(_FIXED, 2, 3, fixed=(1 / 256, -128)),
    "LOG_SOFTMAX": Builtin(_FIXED, 2, None, fixed=(1 / 16, 127)),
    "SOFTMAX": Builtin(_FIXED, 2, 3, fixed=(1 / 256, -128)),
    "TANH": Builtin(_FIXED, 2, 3, fixed=(1 / 128, 0)),
    "AVERAGE_POOL_2D": Builtin(_SAME, 2, 3, interpolates=True),
    "RESIZE_BILINEAR": Builtin(_SAME, 2, 4, interpolates=True, micro_bits=(8,)),
    "BATCH_TO_SPACE_ND": Builtin(_SAME, 2, 4),
    "BROADCAST_TO": Builtin(_SAME, 3, 3),
    "CONCATENATION": Builtin(_SAME, 2, 3),
    "DEPTH_TO_SPACE": Builtin(_SAME, 2, None),
    "EXPAND_DIMS": Builtin(_SAME, 1, 1),
    "GATHER": Builtin(_SAME, 2, 4, micro_bits=(8,)),
    "MAXIMUM": Builtin(_SAME, 2, 4),
    "MAX_POOL_2D": Builtin(_SAME, 2, 3),
    "MINIMUM": Builtin(_SAME, 2, 4),
    "MIRROR_PAD": Builtin(_SAME, 2, 3),
    "PACK": Builtin(_SAME, 2, 3),
    "PAD": Builtin(_SAME, 2, 3),
    "PADV2": Builtin(_SAME, 2, 3),
    "REDUCE_MAX": Builtin(_SAME, 2, 3, micro_bits=(8,)),
    "REDUCE_MIN": Builtin(_SAME, 2, 3, micro_bits=(8,)),
    "RESHAPE": Builtin(_SAME, 1, 1),
    "RESIZE_NEAREST_NEIGHBOR": Builtin(_SAME, 2, 4),
    "REVERSE_V2": Builtin(_SAME, 3, 1),
    "SELECT": Builtin(_SAME, 2, 2),
    "SELECT_V2": Builtin(_SAME, 1, 1),
    "SLICE": Builtin(_SAME, 2, 4),
    "SPACE_TO_BATCH_ND": Builtin(_SAME, 2, 4),
    "SPACE_TO_DEPTH": Builtin(_SAME, 2, None),
    "SPLIT": Builtin(_SAME, 2, 4),
    "SPLIT_V": Builtin(_SAME, 2, 1),
    "SQUEEZE": Builtin(_SAME, 1, 1),
    "STRIDED_SLICE": Builtin(_SAME, 2, 2),
    "TILE": Builtin(_SAME, 3, None),
    "TRANSPOSE": Builtin(_SAME, 2, 5),
    "UNPACK": Builtin(_SAME, 2, 4),
    "ARG_MAX": Builtin(_FREE, 2, None),
    "ARG_MIN": Builtin(_FREE, 2, None),
    "SHAPE": Builtin(_FREE, 1, 1),
    "GREATER": Builtin(_BELOW_ONE, 2, None),
    "GREATER_EQUAL": Builtin(_BELOW_ONE, 2, None),
    "LESS": Builtin(_BELOW_ONE, 2, None),
    "LESS_EQUAL": Builtin(_BELOW_ONE, 2, None),
}
