"""Checks the `normalization` of an export against the model's inputs, and against the samples."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.evaluate import in_float
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.tracing import tracer
from lingvo_lite.compiler.tracing.float32_policy import float32_compute
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.tflite.app_metadata import RAW_PIXELS, Normalization

MeanAndStd = tuple[float | Sequence[float], float | Sequence[float]]
Normalizations = MeanAndStd | Mapping[str, MeanAndStd]
"""How pixels from 0 to 255 become the image input, or that for each of some inputs by name."""

_OVERSHOOT = 32
"""Resampling and added noise may take pixels this far beyond black and white."""
_SCALED_PEAK = 3
"""Pixels that were scaled or standardized stay below this."""
_EXAMPLES = 32
_PIXEL_STDS = (25, 300)
_PIXEL_MEANS = (32, 224)
"""A layer that divides by, or subtracts, a number between these takes pixels from 0 to 255."""
_PREPROCESSING = (ops.ChannelScale, ops.Binary, ops.Reshape, ops.Resize, ops.Slice, ops.Transpose)


def by_input(
    given: Normalizations | None, graph: Graph, is_streamed: bool
) -> dict[str, Normalization]:
    """Returns the normalization of each input that has one."""
    inputs = dict(zip(graph.input_interface.names, graph.inputs, strict=True))
    if given is None:
        return {}
    if is_streamed:
        raise UserError(
            f"normalization={given!r:.80} is for whole images, and a file with stream_frames "
            "takes frames. Leave it out, and normalize in the model."
        )
    if not isinstance(given, Mapping):
        given = {_only_image(inputs): given}
    if not given or not given.keys() <= inputs.keys():
        raise UserError(
            f"normalization={given!r:.80} is a dict, so its keys must be among the inputs "
            f"{list(inputs)}. For a single image, give (mean, std)."
        )
    return {name: _checked(pair, name, inputs[name]) for name, pair in given.items()}


def _is_image(tensor: Tensor) -> bool:
    return tensor.rank == 4 and tensor.shape[-1] in (1, 3)


def _only_image(inputs: Mapping[str, Tensor]) -> str:
    images = [name for name, tensor in inputs.items() if _is_image(tensor)]
    if len(images) > 1:
        raise UserError(
            f"`normalization` could be for any of the inputs {images}. Say which, as in "
            f"normalization={{{images[0]!r}: (mean, std)}}."
        )
    return (images or list(inputs))[0]


def _checked(pair: Any, name: str, tensor: Tensor) -> Normalization:
    if not _is_image(tensor):
        raise UserError(
            f"`normalization` is for an image of shape (batch, height, width, 3), or 1 channel if "
            f"it is gray, but input {name!r} has shape {tensor.shape}. Give the input that shape, "
            "or leave `normalization` out and normalize in the model."
        )
    normalization = _parsed(pair)
    if len(normalization.mean) not in (1, tensor.shape[-1]):
        raise UserError(
            f"normalization={pair!r:.120} is for {len(normalization.mean)} channels, but input "
            f"{name!r} has {tensor.shape[-1]}. Give one mean and one std, or one for each channel."
        )
    if not tensor.is_float and (tensor.dtype != "uint8" or normalization != RAW_PIXELS):
        raise UserError(
            f"normalization={pair!r:.120} does not suit input {name!r} of type {tensor.dtype}. "
            "Apps normalize float inputs only, and give a uint8 input its pixels as they are, "
            "which is (0, 1). Give that, or make the input float32."
        )
    return normalization


def _parsed(pair: Any) -> Normalization:
    rule = (
        f"normalization={pair!r:.120} must be (mean, std), for (pixel - mean) / std with pixels "
        "from 0 to 255, such as (127.5, 127.5). Each is a number, or one for each channel."
    )
    try:
        mean, std = np.broadcast_arrays(*map(np.atleast_1d, pair))
    except (TypeError, ValueError):
        raise UserError(rule) from None
    is_ordered = isinstance(pair, list | tuple | np.ndarray)
    if not is_ordered or not all(x.ndim == 1 and x.dtype.kind in "iuf" for x in (mean, std)):
        raise UserError(rule)
    limits = np.finfo(np.float32)
    if not ((abs(mean) < limits.max) & (std > limits.eps) & (std < limits.max)).all():
        raise UserError(f"{rule} Both must be finite, and std above 0.")
    normalization = Normalization(tuple(map(float, mean)), tuple(map(float, std)))
    if normalization.is_uniform and len(mean) == 3:
        return Normalization(normalization.mean[:1], normalization.std[:1])
    return normalization


def layer_that_scales_pixels(model: keras.Model) -> str | None:
    """Returns the name of a leading layer which shows that the model takes pixels from 0 to 255."""
    with float32_compute(model):
        graph = tracer.trace(model)
    (tensor,) = graph.inputs
    shape = [size or 1 for size in tensor.shape]
    black, white = (
        in_float.values(graph, [np.full(shape, pixel, np.float32)]) for pixel in (0, 255)
    )
    while len(readers := [node for node in tensor.readers if not node.as_a(ops.Constant)]) == 1:
        if not isinstance(readers[0].op, _PREPROCESSING):
            break
        tensor = readers[0].output
        low, high = (float(np.mean(values[tensor])) for values in (black, white))
        if not high > low:
            break
        std = 255 / (high - low)
        if _PIXEL_STDS[0] < std < _PIXEL_STDS[1] or _PIXEL_MEANS[0] < -low * std < _PIXEL_MEANS[1]:
            return readers[0].name
    return None


def contradictions(
    stated: Mapping[str, Normalization], graph: Graph, samples: Samples, insists: bool
) -> list[str]:
    """Refuses samples or a first layer that speak against `stated`, unless the user `insists`."""
    notes = []
    for index, name in enumerate(graph.input_interface.names):
        if normalization := stated.get(name):
            images = samples.thinned(_EXAMPLES).of_input(index)
            fault = _against_samples(normalization, images) if images else None
            if fault := fault or _against_model(normalization, graph.inputs[index]):
                notes.append(
                    f"`normalization` tells apps to give input {name!r} {normalization}, for "
                    f"pixels from 0 to 255, but {fault}. State what training did: (0, 1) for "
                    "inputs from 0 to 255, (0, 255) for 0 to 1, or (127.5, 127.5) for -1 to 1. "
                    "`samples` must be normalized already."
                )
    if notes and not insists:
        raise UserError(" ".join(notes))
    return notes


def _against_samples(normalization: Normalization, images: list[np.ndarray]) -> str | None:
    values = np.concatenate([x.reshape(-1, x.shape[-1]) for x in images])
    low, high = float(values.min()), float(values.max())
    least, most = normalization.of_pixel(-_OVERSHOOT), normalization.of_pixel(255 + _OVERSHOOT)
    black, white = normalization.of_pixel(0).min(), normalization.of_pixel(255).max()
    is_beyond = np.mean((values < least) | (values > most)) > 0.01
    is_flat = 0 < (high - low) / (white - black) < 0.025
    # Real pictures do not all stop at the mean, as those do from which it was not subtracted.
    is_uncentred = black < -white / 2 and 0 <= low < 0.05 * high
    if is_beyond or is_flat or is_uncentred:
        return (
            f"that gives values from {black:.3g} to {white:.3g}, and `samples` hold values from "
            f"{low:.3g} to {high:.3g}"
        )
    return None


def _against_model(normalization: Normalization, image: Tensor) -> str | None:
    peak = np.abs([normalization.of_pixel(0), normalization.of_pixel(255)]).max()
    for node in image.readers:
        scale = node.as_a(ops.ChannelScale)
        if scale and peak < _SCALED_PEAK and 0 < (factor := np.abs(scale.op.kernel).max()) < 0.02:
            return f"layer {node.name!r} then divides by {1 / factor:.4g} again"
    return None
