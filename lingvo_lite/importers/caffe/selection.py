"""Decides which layers and inputs of a net are needed, and refuses those that we lack."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams.checks import is_whole
from lingvo_lite.importers.caffe.converters import CONVERTERS
from lingvo_lite.importers.caffe.prototxt import TRANSFORM_FIELDS, Layer, Net, Phase, unknown_field


def select(net: Net, input_shapes: Mapping[str, Any], outputs: Sequence[str] | None) -> Net:
    net = _without_training_layers(net, _with_shapes(net, input_shapes))
    if outputs is not None:
        net = _leading_to(net, outputs)
    lacking: dict[str, list[str]] = {}
    for layer in net.layers:
        if layer.type not in CONVERTERS:
            lacking.setdefault(layer.type, []).append(repr(layer.spec.name))
    if lacking:
        listed = "; ".join(f"{kind!r} in {', '.join(names)}" for kind, names in lacking.items())
        raise UserError(
            f"{net.source} has layer types that are not supported: {listed}. Add them with "
            "ll.caffe.register, or stop before them with `outputs`."
        )
    for layer in net.layers:
        if problem := unknown_field(layer.spec, skipped=TRANSFORM_FIELDS):
            layer.fail(problem)
        if layer.spec.phase == Phase.TRAIN and layer.type in ("BatchNorm", "Dropout"):
            layer.fail("`phase: TRAIN` makes it act as in training. Remove that field.")
    for name, shape in net.inputs.items():
        if not shape or not all(is_whole(size, 1) for size in shape):
            raise UserError(
                f"{net.source}: the input {name!r} has the shape {shape}. Give positive sizes, "
                f"there or as input_shapes={{{name!r}: (1, C, H, W)}}."
            )
    return net


def _is_source(layer: Layer) -> bool:
    return not layer.spec.bottom and (layer.type.endswith("Data") or layer.type == "Python")


def _is_sink(layer: Layer) -> bool:
    is_own_loss = layer.type not in CONVERTERS and any(layer.spec.loss_weight)
    return layer.type.endswith(("Loss", "Accuracy", "HDF5Output")) or is_own_loss


def _with_shapes(net: Net, input_shapes: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    if not isinstance(input_shapes, Mapping):
        raise UserError(
            f"input_shapes={input_shapes!r} must be a dict, like {{'data': (1, 3, 8, 8)}}."
        )
    candidates, made = list(net.inputs), set(net.inputs)
    for layer in net.layers:
        candidates += [name for name in layer.spec.bottom if name not in made]
        candidates += layer.spec.top if _is_source(layer) else []
        made.update(layer.spec.top)
    for name, shape in input_shapes.items():
        if name not in candidates:
            hint = wording.suggest(str(name), candidates)
            raise UserError(f"input_shapes has {name!r}, which is no input of {net.source}. {hint}")
        if not isinstance(shape, Sequence):
            raise UserError(f"input_shapes has {shape!r} for {name!r}. Give sizes, (N, C, H, W).")
    return net.inputs | {name: tuple(shape) for name, shape in input_shapes.items()}


def _without_training_layers(net: Net, inputs: dict[str, tuple[int, ...]]) -> Net:
    """Drops data and loss layers, and those that work only on labels or losses."""
    absent: set[str] = set()
    kept, dropped, shapeless = [], [], []
    for layer in net.layers:
        bottoms, tops = set(layer.spec.bottom), layer.spec.top
        if _is_source(layer) or _is_sink(layer) or (bottoms and bottoms <= absent):
            shapeless += [name for name in tops if _is_source(layer) and name not in inputs]
            absent.update(name for name in tops if name not in inputs)
            dropped.append(layer.spec.name)
        elif bottoms & absent and layer.type != "Silence":
            layer.fail(f"it reads {sorted(bottoms & absent)} from a data layer. Give input_shapes.")
        else:
            layer.spec.bottom[:] = [name for name in layer.spec.bottom if name not in absent]
            kept.append(layer)
    if shapeless and not inputs:
        raise UserError(
            f"{net.source} is a training net, whose data layers do not state their shapes. Give "
            f"input_shapes={{{shapeless[0]!r}: (1, C, H, W)}}."
        )
    if dropped:
        names = ", ".join(map(repr, dropped))
        warnings.warn(
            f"{net.source}: left out the data and loss layers {names}. The model itself applies "
            "any mean and scale of a data layer.",
            stacklevel=4,
        )
    read, still_read = (
        {name for x in part for name in x.spec.bottom} for part in (net.layers, kept)
    )
    inputs = {name: shape for name, shape in inputs.items() if name not in read - still_read}
    return dataclasses.replace(net, inputs=inputs, layers=kept)


def _leading_to(net: Net, outputs: Sequence[str]) -> Net:
    known = [*net.inputs, *(top for layer in net.layers for top in layer.spec.top)]
    for name in outputs or [""]:
        if name not in known:
            hint = wording.suggest(str(name), known)
            raise UserError(f"outputs has {name!r}, which is no blob of {net.source}. {hint}")
    needed, kept = set(outputs), []
    for layer in reversed(net.layers):
        if needed.intersection(layer.spec.top):
            needed.update(layer.spec.bottom)
            kept.append(layer)
    inputs = {name: shape for name, shape in net.inputs.items() if name in needed}
    return dataclasses.replace(net, inputs=inputs, layers=kept[::-1])
