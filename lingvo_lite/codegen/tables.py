"""Works out, ahead of time, what a function of one int8 value gives for each of the 256."""

from typing import Any

import numpy as np

from lingvo_lite.codegen.fixed_point import limits, rescale, round_away
from lingvo_lite.tflite.quant_params import QuantParams


def int8_table(
    name: str, options: Any, source: QuantParams, result: QuantParams
) -> np.ndarray | None:
    """Returns the outputs for the inputs from -128 up, or None if `name` is no such op."""
    x = np.arange(-128, 128) - source.zero_point
    if name in ("RELU", "RELU6", "LEAKY_RELU"):
        before, after = np.float32(source.scale), np.float32(result.scale)
        slope = np.float32(getattr(options, "alpha", 0.0))
        steps = np.where(x < 0, rescale(x, before * slope / after), rescale(x, before / after))
    elif name == "TANH":
        steps = round_away(np.tanh(x * source.scale) / result.scale)
    elif name == "LOGISTIC":
        steps = round_away((1 + np.tanh(x * source.scale / 2)) / 2 / result.scale)
    elif name == "QUANTIZE":
        steps = rescale(x, source.scale / result.scale)
    else:
        return None
    low, high = limits("RELU6" if name == "RELU6" else "NONE", result)
    return np.asarray((steps + result.zero_point).clip(low, high), np.int8)
