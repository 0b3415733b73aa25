"""PriorBox and DetectionOutput, the last layers of a single-shot detector (SSD)."""

import dataclasses
import enum
import math
from typing import Any

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.importers.caffe.call import Blob, Call
from lingvo_lite.importers.caffe.converters.table import converts
from lingvo_lite.importers.caffe.schema import Count
from lingvo_lite.layers.detection import COLUMNS, Decoding, DetectionLayer
from lingvo_lite.qat.observers import FloatMark

_MOST_ROWS = 10_000
_MOST_SHAPES = 1000


class CodeType(enum.IntEnum):
    CORNER = 1
    CENTER_SIZE = 2
    CORNER_SIZE = 3


_LISTS = ("min_size", "max_size", "aspect_ratio", "variance", "width", "height")
_PRIOR_BOX = {
    **{name: [0.0] for name in _LISTS},
    **dict.fromkeys(("img_size", "img_h", "img_w"), Count()),
    **dict.fromkeys(("step", "step_h", "step_w"), 0.0),
    "flip": True,
    "clip": False,
    "offset": 0.5,
}


@converts("PriorBox", prior_box_param=_PRIOR_BOX)
def _prior_box(call: Call, features: Blob, image: Blob) -> Blob:
    p = call.spec.prior_box_param
    call.require_images(features)
    call.require_images(image)
    for name in _LISTS:
        values = list(getattr(p, name))
        holds = len(values) <= _MOST_SHAPES and all(0 < value < math.inf for value in values)
        call.require(holds, f"{name} is {values[:8]}. Give up to {_MOST_SHAPES} positive numbers.")
    call.require(len(p.variance) in (0, 1, 4), f"variance is {list(p.variance)}. Give one or four.")
    call.require(math.isfinite(p.offset), f"offset is {p.offset}. Give a number, such as 0.5.")
    shapes, (rows, columns) = _box_shapes(call, p), features.shape[2:]
    call.context.weights.reserve(8 * rows * columns * len(shapes))
    size = np.array(_width_and_height(call, p, "img_size") or image.shape[:1:-1])
    step = _width_and_height(call, p, "step") or size / (columns, rows)
    cells = np.stack(np.meshgrid(range(columns), range(rows)), -1).reshape(-1, 1, 2)
    centers = (cells + p.offset) * step
    edges = np.stack([centers - shapes / 2, centers + shapes / 2], 2) / size
    edges = (edges.clip(0, 1) if p.clip else edges).ravel()
    value = np.array([[edges, np.resize(p.variance or [0.1], edges.size)]], np.float32)
    x = call.op(ops.Constant(value=value), features.x, trainable=False)
    return Blob(x, value.shape, constant=value)


def _width_and_height(call: Call, p: Any, name: str) -> list[float]:
    """Returns a setting that is given for both axes or for each, or nothing if it is absent."""
    sides = [f"{name.removesuffix('_size')}_{axis}" for axis in "wh"]
    if any(map(p.HasField, sides)):
        call.require(
            not p.HasField(name), f"it has both {name} and {' or '.join(sides)}. Keep one."
        )
    elif p.HasField(name):
        sides = [name, name]
    else:
        return []
    for side in sides:
        value = getattr(p, side)
        call.require(0 < value < math.inf, f"{side} is {value}, and must be positive.")
    return [getattr(p, side) for side in sides]


def _box_shapes(call: Call, p: Any) -> np.ndarray:
    """Returns the width and height in pixels of each box that a cell of the features has."""
    if p.width or p.height:
        holds = len(p.width) == len(p.height) and not (p.min_size or p.max_size or p.aspect_ratio)
        call.require(holds, "it needs a height for each width, and no other sizes or ratios.")
        return np.transpose([p.width, p.height])
    call.require(p.min_size, "min_size is missing. Set it.")
    pairs = zip(p.min_size, p.max_size, strict=False)
    call.require(
        len(p.max_size) in (0, len(p.min_size)) and all(small < large for small, large in pairs),
        f"max_size is {list(p.max_size)}. Give none, or a larger one for each min_size.",
    )
    ratios = [1.0]
    for ratio in p.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if p.flip else [ratio]
    shapes = []
    for index, side in enumerate(p.min_size):
        shapes.append((side, side))
        if p.max_size:
            shapes.append((math.sqrt(side * p.max_size[index]),) * 2)
        shapes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return np.array(shapes)


_DETECTION_OUTPUT = {
    "num_classes": Count(),
    "share_location": True,
    "background_label_id": 0,
    "nms_param": {"nms_threshold": 0.3, "top_k": -1, "eta": 1.0},
    "code_type": CodeType.CORNER,
    "variance_encoded_in_target": False,
    "keep_top_k": -1,
    "confidence_threshold": ops.LOWEST,
    "clip": False,
    "normalized_bbox": True,
}


@converts("DetectionOutput", detection_output_param=_DETECTION_OUTPUT)
def _detection_output(call: Call, offsets: Blob, scores: Blob, priors: Blob) -> Blob:
    p, batch = call.spec.detection_output_param, offsets.shape[0]
    if priors.constant is None or priors.shape[:2] != (1, 2):
        raise UserError("its third bottom must be a PriorBox, or a Concat of those on axis 2.")
    count = priors.shape[2] // 4
    call.require(p.num_classes, "num_classes is missing or 0. Set it.")
    sizes = 4 * count * (1 if p.share_location else p.num_classes), count * p.num_classes
    for kind, blob, size in zip(("box offsets", "scores"), (offsets, scores), sizes, strict=True):
        call.require(
            blob.shape[:1] == (batch,) and math.prod(blob.shape[1:]) == size,
            f"its {kind} have the shape {blob.shape}, and {count} priors need {(batch, size)}. "
            "Check num_classes, share_location and the PriorBox layers.",
        )
    edges, variances = priors.constant.reshape(2, count, 4)
    if p.variance_encoded_in_target:
        variances = np.ones_like(variances)
    decoding = _decoding(call, p, count)
    layer = DetectionLayer(dataclasses.asdict(decoding), name=call.name())
    layer.set_weights([np.concatenate([edges, variances], 1).ravel()])
    flat = [call.reshape(b, (batch, n)).x for b, n in zip((offsets, scores), sizes, strict=True)]
    table = FloatMark(name=call.name("float"))(layer(flat))
    found = call.from_caffe_order(table, (batch, 1, decoding.rows, COLUMNS))
    return dataclasses.replace(found, table=table)


def _decoding(call: Call, p: Any, priors: int) -> Decoding:
    nms = p.nms_param
    call.require(nms.eta == 1, f"eta is {nms.eta:g}, and only 1 is supported. Remove the field.")
    call.require(p.normalized_bbox, "`normalized_bbox: false` is not supported.")
    holds = 0 <= nms.nms_threshold < math.inf
    call.require(holds, f"nms_threshold is {nms.nms_threshold:g}. Give a number from 0 to 1.")
    holds = p.confidence_threshold < math.inf
    call.require(holds, f"confidence_threshold is {p.confidence_threshold:g}. Give a number.")
    call.require(nms.top_k, "top_k is 0, which detects nothing. Raise it.")
    labels = p.num_classes - (0 <= p.background_label_id < p.num_classes)
    call.require(labels, "its only class is the background. Set background_label_id to -1.")
    candidates = priors if nms.top_k < 0 else min(nms.top_k, priors)
    rows = labels * candidates if p.keep_top_k < 0 else p.keep_top_k
    call.require(
        0 < rows <= _MOST_ROWS,
        f"it would have {rows:,} rows. Set keep_top_k to a number from 1 to {_MOST_ROWS:,}.",
    )
    return Decoding(
        priors=priors,
        classes=p.num_classes,
        background=p.background_label_id,
        shares_location=p.share_location,
        code_type=CodeType(p.code_type).name,
        clips=p.clip,
        least_score=max(p.confidence_threshold, ops.LOWEST),
        most_overlap=nms.nms_threshold,
        candidates=candidates,
        rows=rows,
    )
