"""The mean and the scale that a data layer applies to its images."""

from pathlib import Path
from typing import Any

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.importers.caffe.call import Blob, Call
from lingvo_lite.importers.caffe.prototxt import TRANSFORM_FIELDS
from lingvo_lite.importers.caffe.weights import Sizes, read_blob

SUFFIX = "transform"
"""The names of the layers that stand for a data layer end in this."""


def transformed(call: Call, blob: Blob, folder: Path) -> Blob:
    """Returns `(blob - mean) * scale`. `folder` holds the prototxt."""
    scale, mean_file = _setting(call.spec, "scale"), _setting(call.spec, "mean_file")
    means = np.array(call.spec.transform_param.mean_value, np.float32)
    if scale == 1 and not mean_file and not means.any():
        return blob
    call.require(not (mean_file and means.size), "it has mean_file and mean_value. Keep one.")
    call.require(blob.rank > 1, f"its top {blob.shape} has no channel axis. Give (N, C, H, W).")
    channels = blob.shape[1]
    call.require(
        means.size in (0, 1, channels),
        f"it has {means.size} of mean_value for {channels} channels. Give one, or one for each.",
    )
    if mean_file:
        image = _mean_image(call, _find(mean_file, folder), blob.shape)
        constant = ops.Constant(value=image.transpose(0, 2, 3, 1))
        mean = call.op(constant, blob.x, suffix=f"mean.{SUFFIX}", trainable=False)
        blob = blob.holding(call.op(ops.Binary(kind="SUB"), blob.x, mean, suffix="centred"))
        if scale == 1:
            return blob
    gain = np.full(channels, scale, np.float32)
    op = ops.ChannelScale(kernel=gain, bias=-gain * (means if means.size else 0))
    return call.on_channels(blob, lambda x: call.op(op, x, suffix=SUFFIX, trainable=False))


def _setting(spec: Any, name: str) -> Any:
    """Older nets have these settings among those of the data source."""
    messages = [getattr(spec, field) for field in TRANSFORM_FIELDS]
    return getattr(next((m for m in messages if m.HasField(name)), messages[0]), name)


def _find(mean_file: str, folder: Path) -> Path:
    """Caffe looks in the working directory, but a net that is passed on has the file beside it."""
    for path in Path(mean_file), folder / mean_file, folder / Path(mean_file).name:
        if path.is_file():
            return path
    raise UserError(
        f"there is no mean_file {mean_file!r}. Put it beside the prototxt, or write the mean of "
        "each channel as mean_value in its place."
    )


def _mean_image(call: Call, path: Path, shape: Sizes) -> np.ndarray:
    """Returns the part of the mean that lies under the crop, which at test time is the centre."""
    mean, crop = read_blob(path), _setting(call.spec, "crop_size")
    mean = mean.reshape((1,) * (4 - mean.ndim) + mean.shape)
    if 0 < crop <= min(mean.shape[2:]):
        top, left = ((size - crop) // 2 for size in mean.shape[2:4])
        mean = mean[:, :, top : top + crop, left : left + crop]
    call.require(
        mean.shape == (1, *shape[1:]),
        f"its mean_file '{path}' is for images of {mean.shape[1:]}, and its top has {shape[1:]}. "
        "Give that size in input_shapes, or use mean_value.",
    )
    return mean
