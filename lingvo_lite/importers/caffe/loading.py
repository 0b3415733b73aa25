"""Wires a Caffe net's layers into a Functional model."""

import contextlib
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from lingvo_lite.common import errors, files
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.nests import any_input_keys
from lingvo_lite.importers.caffe import selection, transforms
from lingvo_lite.importers.caffe.call import (
    TO_NCHW,
    TO_NHWC,
    Blob,
    Call,
    Context,
    NeedsFixedBatch,
    stored,
)
from lingvo_lite.importers.caffe.converters import CONVERTERS
from lingvo_lite.importers.caffe.converters.scales import can_follow_batch_norm
from lingvo_lite.importers.caffe.prototxt import Layer, Net, read_net
from lingvo_lite.importers.caffe.weights import Sizes, Weights

MAX_BLOB = 1 << 30
MAX_RANK = 8
_VIEWS = ("Flatten", "Reshape", "Split")


def load(
    prototxt: files.PathLike,
    caffemodel: files.PathLike | None = None,
    data_format: str = "channels_last",
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
) -> keras.Model:
    """Returns a Caffe net, as it runs at test time, as a Functional model.

    The model takes and returns dicts, keyed by blob name. Its batch size is open, unless some
    layer works along the first axis. Data and loss layers are left out, with a warning, but the
    model applies a data layer's mean and scale.

    Args:
        prototxt: The net's definition, in the current or the V1 form.
        caffemodel: Its weights. Without them the net starts from its fillers.
        data_format: "channels_last" makes inputs and outputs of rank 4 NHWC, and
            "channels_first" keeps them NCHW. Inside, the model computes in NHWC. Detections
            are `[batch, 1, rows, 7]` in both formats.
        input_shapes: Shapes by blob name, in Caffe's order and with the batch size. They replace
            the declared ones, and stand in for data layers.
        outputs: The blobs to return. By default, those that nothing reads, or if there are none,
            those that only Silence layers read.

    Raises:
        ValueError: If Caffe would refuse the net, or it cannot be carried over exactly. The message
            names the layer, or the file and the line.
    """
    if data_format not in ("channels_last", "channels_first"):
        raise UserError(f"data_format={data_format!r} must be 'channels_last' or 'channels_first'.")
    outputs = [outputs] if isinstance(outputs, str) else outputs
    whole = read_net(prototxt)
    net = selection.select(whole, input_shapes or {}, outputs)
    weights = Weights(caffemodel, whole.layers)
    shapes = net.inputs.values()
    if len({shape[0] for shape in shapes}) == 1 and all(shape[1:] for shape in shapes):
        with contextlib.suppress(NeedsFixedBatch):
            return _Wiring(net, Context(weights, True), outputs, data_format).model()
    weights.restart()
    return _Wiring(net, Context(weights, False), outputs, data_format).model()


def _too_large(shape: Sizes) -> str | None:
    if math.prod(shape) <= MAX_BLOB and len(shape) <= MAX_RANK:
        return None
    return f"the shape {shape} is past the limits of {MAX_BLOB:,} values and {MAX_RANK} axes."


@contextlib.contextmanager
def _blaming(layer: Layer) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        if errors.is_bug(error):
            raise
        layer.fail(str(error))


class _Wiring:
    def __init__(
        self, net: Net, context: Context, outputs: Sequence[str] | None, data_format: str
    ) -> None:
        self._net, self._context, self._outputs = net, context, outputs
        self._is_nchw = data_format == "channels_first"
        self._blobs: dict[str, Blob] = {}
        self._read: set[str] = set()
        self._used: set[str] = set()
        """The blobs that a layer other than Silence has read."""
        self._storage: dict[str, object] = {}
        """Caffe lets some tops share their bottom's memory."""
        self._overwritten: dict[str, Layer] = {}

    @any_input_keys()
    def model(self) -> keras.Model:
        net, taken_in = self._net, None
        inputs = {name: self._input(name, shape) for name, shape in net.inputs.items()}
        for index, layer in enumerate(net.layers):
            if layer is taken_in:
                self._store(layer, self._fetch(layer))
            else:
                taken_in = self._follower(layer, net.layers[index + 1 :])
                self._store(layer, self._convert(Call(self._context, layer, taken_in)))
        names = self._outputs or [name for name in self._blobs if name not in self._read]
        names = names or [name for name in self._blobs if name not in self._used]
        if not names or not inputs:
            raise UserError(f"{net.source} has no input or no output. Give the deploy prototxt.")
        outputs = {name: self._output(name) for name in names}
        return keras.Model(inputs, outputs, name=self._context.name(net.name or "net"))

    def _input(self, name: str, shape: Sizes) -> Any:
        if problem := _too_large(shape):
            raise UserError(f"{self._net.source}, input {name!r}: {problem}")
        batch, *sizes = shape if self._is_nchw else stored(shape)
        batch_size = None if self._context.has_open_batch else batch
        x = keras.Input(sizes, batch_size, "float32", name=self._context.name(name))
        keras.layers.Identity()(x)  # Keras refuses an input that no layer is called on.
        blob = Blob(self._in_format(x, TO_NHWC, f"{name}.nhwc"), shape)
        if feeder := self._net.feeders.get(name):
            with _blaming(feeder):
                blob = transforms.transformed(Call(self._context, feeder), blob, self._net.folder)
        self._blobs[name] = blob
        self._storage[name] = object()
        return x

    def _output(self, name: str) -> Any:
        self._require_intact(name)
        if (y := self._blobs[name].table) is None:
            y = self._in_format(self._blobs[name].x, TO_NCHW, f"{name}.nchw")
        return keras.layers.Identity(name=self._context.name(f"{name}.output"), dtype="float32")(y)

    def _in_format(self, x: Any, order: Sizes, name: str) -> Any:
        if not self._is_nchw or len(x.shape) != 4:
            return x
        return keras.layers.Permute(order[1:], name=self._context.name(name), dtype="float32")(x)

    def _follower(self, layer: Layer, later: Sequence[Layer]) -> Layer | None:
        if not later or not can_follow_batch_norm(layer, later[0]):
            return None
        top = list(layer.spec.top)
        others = [name for other in later[1:] for name in other.spec.bottom]
        is_private = top == later[0].spec.top or not set(top) & {*others, *(self._outputs or ())}
        return later[0] if top == later[0].spec.bottom and is_private else None

    def _fetch(self, layer: Layer) -> list[Blob]:
        for name in layer.spec.bottom:
            if name not in self._blobs:
                layer.fail(f"no earlier layer makes its bottom {name!r}. Check the name.")
            self._require_intact(name)
        return [self._blobs[name] for name in layer.spec.bottom]

    def _require_intact(self, name: str) -> None:
        if name in self._overwritten:
            self._overwritten[name].fail(
                f"working in place, it also changes {name!r}, which shares that memory in Caffe. "
                "Give it a top of its own."
            )

    def _convert(self, call: Call) -> list[Blob]:
        layer, bottoms = call.layer, self._fetch(call.layer)
        convert = CONVERTERS[layer.type].convert
        try:
            inspect.signature(convert).bind(call, *bottoms)
        except TypeError:
            layer.fail(f"it cannot take {len(bottoms)} bottoms. Check them.")
        with _blaming(layer):
            tops = convert(call, *bottoms)
        return [tops] if isinstance(tops, Blob) else tops

    def _store(self, layer: Layer, tops: list[Blob]) -> None:
        bottoms, names = list(layer.spec.bottom), list(layer.spec.top)
        if len(tops) != len(names):
            layer.fail(f"it has {len(names)} tops, and must have {len(tops)}.")
        read_before, self._read = self._read, self._read.union(bottoms)
        if layer.type != "Silence":
            self._used.update(bottoms)
        is_view = layer.type in _VIEWS or (
            layer.type in ("Concat", "Slice") and len(bottoms + names) == 2
        )
        for index, (name, blob) in enumerate(zip(names, tops, strict=True)):
            if problem := _too_large(blob.shape):
                layer.fail(problem)
            if bottoms[index : index + 1] == [name]:
                self._overwrite(layer, name, name in read_before)
            elif name in self._blobs:
                layer.fail(f"its top {name!r} exists already. Give it another name.")
            else:
                self._storage[name] = self._storage[bottoms[0]] if is_view else object()
            self._blobs[name] = blob
            self._read.discard(name)
            self._used.discard(name)

    def _overwrite(self, layer: Layer, name: str, was_read: bool) -> None:
        if was_read or layer.type in (*_VIEWS, "AbsVal"):
            reason = "another layer has read it" if was_read else "its type does not allow that"
            layer.fail(f"it cannot overwrite {name!r}: {reason}. Give it a top of its own.")
        for other, storage in self._storage.items():
            if storage is self._storage[name] and other != name and layer.type != "Dropout":
                self._overwritten[other] = layer
