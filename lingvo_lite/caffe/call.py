"""What a converter works with: blobs, whose images are stored NHWC, and one layer's context."""

import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lingvo_lite import hyperparams, ops
from lingvo_lite.caffe.functions import NEED_FLOAT, Function
from lingvo_lite.caffe.weights import Sizes, Weights
from lingvo_lite.interface import UniqueNames
from lingvo_lite.layers.primitive import OpLayer
from lingvo_lite.layers.ranges import FloatMark

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


class NeedsFixedBatch(Exception):
    """A layer works along the first axis, so the net takes only its declared batch size."""


def stored(values: Sequence[Any]) -> tuple[Any, ...]:
    """Returns something for each of Caffe's axes in the order in which a blob stores them."""
    return tuple(values[axis] for axis in TO_NHWC) if len(values) == 4 else tuple(values)


@dataclasses.dataclass(frozen=True)
class Blob:
    x: Any
    """A symbolic tensor, NHWC at rank 4 and else in Caffe's order."""
    shape: Sizes
    """In Caffe's order."""
    unordered: tuple[Any, tuple[Sizes, ...]] | None = None
    """For flattened images: the same values without a transpose, and each image's C, H, W."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def stored_axis(self, axis: int) -> int:
        return stored(range(self.rank)).index(axis)

    def holding(self, x: Any) -> "Blob":
        return Blob(x, self.shape)


@dataclasses.dataclass
class Context:
    """What the layers of one net share."""

    weights: Weights
    has_open_batch: bool
    names: UniqueNames = dataclasses.field(default_factory=UniqueNames)
    tied: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def name(self, wanted: str) -> str:
        """Returns a name that Keras and TensorFlow accept."""
        clean = re.sub(r"[^\w.-]", "_", wanted.replace("/", "."), flags=re.ASCII)
        return self.names.claim(clean if clean[:1].isalnum() else f"layer{clean}")


class Call:
    """One Caffe layer, as it becomes Keras layers. Steps on the way are named `<layer>.<step>`."""

    def __init__(self, context: Context, layer: Any, follower: Any = None) -> None:
        self.context, self.layer, self.spec = context, layer, layer.spec
        self.follower = follower
        """A Scale that is the only reader of this layer's top, and that it takes in."""

    def require(self, holds: Any, problem: str) -> None:
        if not holds:
            raise ValueError(problem)

    def require_images(self, blob: Blob) -> None:
        self.require(blob.rank == 4, f"its bottom is {blob.shape}, and must be (N, C, H, W).")

    def blobs(self, *wanted: tuple[Sizes, Any]) -> list[np.ndarray]:
        return self.context.weights.take(self.layer, wanted)

    def axis(self, axis: int, blob: Blob, mixes: bool = True) -> int:
        """Returns a non-negative axis. `mixes` says that the layer works along it."""
        holds = -blob.rank <= axis < blob.rank
        self.require(holds, f"axis {axis} is outside its bottom {blob.shape}.")
        if mixes and axis % blob.rank == 0:
            self.mix_rows()
        return axis % blob.rank

    def mix_rows(self) -> None:
        if self.context.has_open_batch:
            raise NeedsFixedBatch

    def name(self, step: str = "") -> str:
        return self.context.name(f"{self.spec.name}.{step}" if step else self.spec.name)

    def own(self, cls: Any, step: str = "", **settings: Any) -> Any:
        """Returns one of this package's layers."""
        zeros = hyperparams.WeightInit.Constant(0.0)
        p = cls.Params().Set(name=self.name(step), params_init=zeros, dtype="float32")
        return p.Set(**settings).Instantiate()

    def weighted(self, cls: Any, x: Any, values: Sequence[np.ndarray], **settings: Any) -> Any:
        """Like `own`, built for `x`. Layers that share all their blobs become one."""
        shares = tuple(self.layer.shares[: len(values)])
        key = (
            (cls, shares, repr(settings))
            if len(list(filter(None, shares))) == len(values)
            else object()
        )
        layer = self.context.tied.get(key)
        if layer is None or not all(map(np.array_equal, layer.get_weights(), values)):
            layer = self.context.tied[key] = self.own(cls, **settings)
            layer.build(tuple(x.shape))
            layer.set_weights(values)
        return layer

    def op(self, op: ops.Op, *inputs: Any, step: str = "", trainable: bool = True) -> Any:
        layer = OpLayer(op, name=self.name(step), trainable=trainable)
        return layer(list(inputs) if inputs[1:] else inputs[0])

    def function(self, kind: str, x: Any, step: str = "", **arguments: Any) -> Any:
        y = Function(kind, arguments, name=self.name(step))(x)
        return FloatMark(name=self.name("float"))(y) if kind in NEED_FLOAT else y

    def transpose(self, x: Any, order: Sequence[int], step: str = "transpose") -> Any:
        is_needed = list(order) != sorted(order)
        return self.op(ops.Transpose(order=tuple(order)), x, step=step) if is_needed else x

    def in_caffe_order(self, blob: Blob) -> Any:
        return self.transpose(blob.x, TO_NCHW, "nchw") if blob.rank == 4 else blob.x

    def from_caffe_order(self, x: Any, shape: Sizes) -> Blob:
        return Blob(self.transpose(x, TO_NHWC, "nhwc") if len(shape) == 4 else x, shape)

    def on_axis(self, blob: Blob, axis: int, compute: Callable[[Any], Any]) -> Any:
        """Returns the stored result of what `compute` does to the last axis, for Caffe's `axis`."""
        own = blob.stored_axis(axis)
        order = [*(i for i in range(blob.rank) if i != own), own]
        return self.transpose(compute(self.transpose(blob.x, order)), np.argsort(order).tolist())

    def on_channels(self, blob: Blob, compute: Callable[[Any], Any]) -> Blob:
        self.require(blob.rank > 1, f"its bottom {blob.shape} has no channel axis.")
        return blob.holding(self.on_axis(blob, 1, compute))

    def reshape(self, blob: Blob, shape: Sizes, step: str = "reshape") -> Blob:
        """Reshapes in Caffe's element order, and transposes only where that shows."""
        if shape == blob.shape:
            return blob
        keeps_rows = shape[:1] == blob.shape[:1]
        if not keeps_rows:
            self.mix_rows()

        def reshaped(x: Any, sizes: Sizes, step: str) -> Any:
            return self.op(
                ops.Reshape(shape=(0, *sizes[1:]) if keeps_rows else sizes), x, step=step
            )

        x = self.in_caffe_order(blob) if _order_shows(blob.shape) else blob.x
        if _order_shows(shape):
            return self.from_caffe_order(reshaped(x, shape, step), shape)
        if not (_order_shows(blob.shape) and keeps_rows and math.prod(shape[1:]) in shape[1:2]):
            return Blob(reshaped(x, stored(shape), step), shape)
        unordered = reshaped(blob.x, (shape[0], shape[1]), f"{step}_hwc".lstrip("_"))
        return Blob(reshaped(x, stored(shape), step), shape, (unordered, (blob.shape[1:],)))


def _order_shows(shape: Sizes) -> bool:
    return len(shape) == 4 and shape[1] > 1 and shape[2] * shape[3] > 1
