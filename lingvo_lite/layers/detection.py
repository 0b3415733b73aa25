"""The layer that turns an SSD's box offsets and class scores into a table of detections."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.layers.base import PlainLayer

COLUMNS = 7

_bypassed: ContextVar[Collection["DetectionLayer"]] = ContextVar("bypassed", default=())


@contextlib.contextmanager
def bypassing(layers: Collection["DetectionLayer"]) -> Iterator[None]:
    """Makes `layers` return their two inputs side by side, so that a check can read those."""
    token = _bypassed.set(layers)
    try:
        yield
    finally:
        _bypassed.reset(token)


@dataclasses.dataclass(frozen=True)
class Decoding:
    """The settings of a DetectionOutput. Saved models hold them under these names."""

    priors: int
    classes: int
    background: int
    shares_location: bool
    code_type: str
    clips: bool
    least_score: float
    most_overlap: float
    candidates: int
    """How many of its best boxes each class takes into non-maximum suppression."""
    rows: int

    @property
    def labels(self) -> list[int]:
        return [label for label in range(self.classes) if label != self.background]


@keras.saving.register_keras_serializable("lingvo_lite")
class DetectionLayer(PlainLayer):
    """Takes `[offsets, scores]`, and returns `[batch, 1, rows, 7]` with the best row first.

    A row holds 0, the label, the score, and the left, top, right and bottom of the box. An unused
    row is all zeros. The layer's weight holds the four edges and four variances of each prior.
    """

    def __init__(self, decoding: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.decoding = Decoding(**decoding)
        # Export would take a weight with several axes for a kernel, so this one is flat.
        shape = (8 * self.decoding.priors,)
        self.priors = self.add_weight(shape, "zeros", name="priors", trainable=False)

    def settings(self) -> dict[str, Any]:
        return {"decoding": dataclasses.asdict(self.decoding)}

    def compute_output_spec(self, inputs: Sequence[Any]) -> keras.KerasTensor:
        return keras.KerasTensor((inputs[0].shape[0], 1, self.decoding.rows, COLUMNS))

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        if self in _bypassed.get():
            return tf.concat(list(inputs), 1)
        d = self.decoding
        scores, boxes = self._candidates(*inputs)
        left = tf.where(scores > d.least_score, scores, ops.LOWEST)
        picks = _suppress(tf.stop_gradient(left), tf.stop_gradient(boxes), d)
        zeros = tf.zeros_like(scores)
        labels = zeros + tf.constant(d.labels, tf.float32)[:, None]
        table = tf.concat([tf.stack([zeros, labels, scores], -1), boxes], -1)
        table = tf.reshape(table, [-1, len(d.labels) * d.candidates, COLUMNS])
        with_unused = tf.pad(table, [(0, 0), (0, 1), (0, 0)])
        return tf.reshape(tf.gather(with_unused, picks, batch_dims=1), [-1, 1, d.rows, COLUMNS])

    def _candidates(self, offsets: tf.Tensor, scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the best scores as `[batch, labels, candidates]`, and their boxes."""
        d = self.decoding
        by_class = tf.transpose(tf.reshape(scores, [-1, d.priors, d.classes]), [0, 2, 1])
        scores, places = tf.math.top_k(tf.gather(by_class, d.labels, axis=1), d.candidates)
        priors = tf.gather(tf.reshape(self.priors, [-1, 8]), places)
        if not d.shares_location:
            places = places * d.classes + tf.constant(d.labels)[:, None]
        offsets = tf.reshape(offsets, [-1, offsets.shape[1] // 4, 4])
        edges, variances = tf.split(priors, 2, -1)
        boxes = _decode(tf.gather(offsets, places, batch_dims=1) * variances, edges, d.code_type)
        return scores, tf.clip_by_value(boxes, 0.0, 1.0) if d.clips else boxes


def _decode(offsets: tf.Tensor, priors: tf.Tensor, code_type: str) -> tf.Tensor:
    if code_type == "CORNER":
        return priors + offsets
    low, high = tf.split(priors, 2, -1)
    size = high - low
    if code_type == "CORNER_SIZE":
        return priors + offsets * tf.concat([size, size], -1)
    shift, log_growth = tf.split(offsets, 2, -1)
    center, half = 0.5 * (low + high) + shift * size, 0.5 * tf.exp(log_growth) * size
    return tf.concat([center - half, center + half], -1)


def _suppress(scores: tf.Tensor, boxes: tf.Tensor, d: Decoding) -> tf.Tensor:
    """Returns the candidate of each row, or the number of candidates for an unused row.

    Each turn of the loop takes the best candidate that is left, and strikes out those of its class
    that overlap it too much. TFLite's own op for this handles only one class of one image.
    """
    count = len(d.labels) * d.candidates
    edges, flat_boxes = tf.transpose(boxes, [0, 1, 3, 2]), tf.reshape(boxes, [-1, count, 4])

    def goes_on(row: tf.Tensor, left: tf.Tensor, picks: tf.Tensor) -> tf.Tensor:
        return (row < d.rows) & (tf.reduce_max(left) > ops.LOWEST)

    def take_best(row: tf.Tensor, left: tf.Tensor, picks: tf.Tensor) -> list[tf.Tensor]:
        flat = tf.reshape(left, [-1, count])
        best = tf.argmax(flat, 1, tf.int32)
        is_found = tf.reduce_max(flat, 1, keepdims=True) > ops.LOWEST
        picks = tf.where(is_found & (tf.range(d.rows) == row), best[:, None], picks)
        label, place = best // d.candidates, best % d.candidates
        box = tf.gather(flat_boxes, best, batch_dims=1)[:, :, None]
        is_out = _overlaps(box, tf.gather(edges, label, batch_dims=1), d.most_overlap)
        is_out |= tf.range(d.candidates) == place[:, None]
        is_rival = tf.range(len(d.labels)) == label[:, None]
        return [row + 1, tf.where(is_rival[:, :, None] & is_out[:, None], ops.LOWEST, left), picks]

    unused = tf.fill([tf.shape(scores)[0], d.rows], count)
    return tf.while_loop(goes_on, take_best, [0, scores, unused])[2]


def _overlaps(box: tf.Tensor, others: tf.Tensor, limit: float) -> tf.Tensor:
    """Whether intersection over union is above `limit`, for boxes with their edges on axis 1."""

    def area(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        sides = tf.nn.relu(high - low)
        return sides[:, 0] * sides[:, 1]

    (low, high), (lows, highs) = tf.split(box, 2, 1), tf.split(others, 2, 1)
    shared = area(tf.maximum(low, lows), tf.minimum(high, highs))
    return shared > limit * (area(low, high) + area(lows, highs) - shared)
