"""Computes Keras 2's masks as ordinary tensors, and hands them to the layers that read them.

Keras 3 has other rules for the masks that travel on tensors: it joins them differently, changes
the values at masked frames, and loses them at some layers. So no tensor here carries one.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from lingvo_lite.common.errors import UserError
from lingvo_lite.importers.keras2 import layers
from lingvo_lite.importers.keras2.archive import Config

Mask: TypeAlias = keras.KerasTensor | None
MaskOf = Callable[[Any], Mask]

_MERGES = {"Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract"}
# These pass a mask on unchanged. A mask ends at a stock layer that this module does not name.
_KEEP = {
    "Activation", "ActivityRegularization", "AlphaDropout", "BatchNormalization",
    "BatchNormalizationV1", "Dense", "Dropout", "ELU", "GaussianDropout", "GaussianNoise", "Layer",
    "LayerNormalization", "LeakyReLU", "PReLU", "ReLU", "SpatialDropout1D", "SpatialDropout2D",
    "SpatialDropout3D", "SyncBatchNormalization", "ThresholdedReLU", "UnitNormalization",
}  # fmt: skip


def refusal(what: str) -> UserError:
    return UserError(
        f"{what}, which cannot be carried over to Keras 3. Rebuild the model in Keras 3, and copy "
        "its weights with get_weights and set_weights."
    )


def is_source(entry: Config) -> bool:
    return entry["class_name"] == "Masking" or bool(entry["config"].get("mask_zero"))


def call(entry: Config, layer: Any, first: Any, named: Config, mask_of: MaskOf) -> tuple[Any, Any]:
    """Calls a layer as Keras 2 did. Returns its result, and the mask of its sequences."""
    kind, named = entry["class_name"], dict(named)
    given = named.pop("mask") if "mask" in named else keras.tree.map_structure(mask_of, first)
    present = [mask for mask in keras.tree.flatten(given) if mask is not None]
    if layers.registered(kind):
        return _own_layer(layer, first, named, given if present else None)
    if kind == "Masking":
        value = entry["config"]["mask_value"]
        mask = ops.any(ops.not_equal(first, value), -1)
        return layer(ops.where(ops.expand_dims(mask, -1), first, 0.0) if value else first), mask
    if is_source(entry):
        return layer(first), ops.not_equal(first, 0)
    if kind == "MultiHeadAttention":
        return _multi_head_attention(layer, first, named, mask_of), mask_of(first)
    if not present:
        return layer(first, **named), None
    mask = present[0]
    if kind in layers.RECURRENT:
        return _bare(layer, layer(first, mask=_as_bool(mask), **named)), mask
    if kind == "GlobalAveragePooling1D":
        return layer(first, mask=mask), None
    if kind == "Softmax":
        return layer(first + (1 - ops.cast(mask, "float32")) * -1e9), mask
    if kind in ("AdditiveAttention", "Attention"):
        return _attention(layer, first, named, *given[:2]), given[0]
    if kind == "GroupNormalization" or (kind == "TimeDistributed" and mask.ndim > 2):
        raise refusal(f"it gets a mask of shape {mask.shape}")
    if kind == "Concatenate" and layer.axis % first[0].ndim < mask.ndim:
        return layer(first), ops.concatenate(given, layer.axis % first[0].ndim)
    if kind in (*_MERGES, "Concatenate"):
        return layer(first), _all_of(present)
    return layer(first, **named), mask if kind in (*_KEEP, "TimeDistributed") else None


def _as_bool(mask: Any) -> Any:
    return mask if mask.dtype == "bool" else ops.cast(mask, "bool")


def _all_of(masks: list[Any]) -> Any:
    return functools.reduce(ops.logical_and, {id(mask): mask for mask in masks}.values())


def _bare(layer: Any, result: Any) -> Any:
    """Takes off the mask that Keras 3 may have put on the results of `layer`."""

    def bare(y: Any) -> Any:
        shape = [size or -1 for size in y.shape[1:]]
        return keras.layers.Reshape(shape, name=f"{layer.name}_unmasked", dtype="float32")(y)

    return keras.tree.map_structure(bare, result) if layer.supports_masking else result


def _own_layer(layer: Any, first: Any, named: Config, mask: Any) -> tuple[Any, Any]:
    if mask is not None:
        if "mask" not in inspect.signature(layer.call).parameters:
            raise UserError(
                "it gets a mask. Give its call the argument mask=None, and pass that on to the "
                "layers inside it."
            )
        named = named | {"mask": mask}
    result = layer(first, **named)
    made = layer.compute_mask(first, mask) if layer.supports_masking else None
    made = keras.tree.flatten(made)[0]
    return (result, None) if made is None else (_bare(layer, result), made)


def _visible(query: Any, value: Any, masks: list[Any], named: Config) -> Any:
    """Returns which values each query sees. The masks broadcast to `[batch, query, value]`."""
    if query.ndim != 3 or max(mask.ndim for mask in masks) > 3:
        raise refusal("it has a mask for each head or for several axes")
    if named.get("return_attention_scores"):
        raise refusal("it gets a mask and returns its scores")
    if named.get("use_causal_mask"):
        if None in (query.shape[1], value.shape[1]):
            raise refusal("it is causal, gets a mask, and has sequences of unknown length")
        masks = [*masks, np.tri(query.shape[1], value.shape[1], dtype=bool)]
    return _all_of(masks)


def _attention(layer: Any, inputs: Any, named: Config, query_mask: Mask, value_mask: Mask) -> Any:
    query, value = inputs[:2]
    if value_mask is None:
        value_mask = ops.ones_like(value[..., 0], "bool")
    visible = _visible(query, value, [ops.expand_dims(value_mask, 1)], named)
    result = layer(inputs, mask=[None, value_mask], **named)
    result = _unless_blind(visible, result, ops.mean(value, 1, keepdims=True))
    return result if query_mask is None else ops.where(ops.expand_dims(query_mask, -1), result, 0.0)


def _multi_head_attention(layer: Any, query: Any, named: Config, mask_of: MaskOf) -> Any:
    value, key = named["value"], named["key" if "key" in named else "value"]
    masks = [
        ops.expand_dims(mask, axis)
        for x, axis in ((query, 2), (value, 1), (key, 1))
        if (mask := mask_of(x)) is not None
    ]
    masks += [_as_bool(named.pop("attention_mask"))] if "attention_mask" in named else []
    if not masks:
        return layer(query, **named)
    visible = _visible(query, value, masks, named)
    result = layer(query, attention_mask=visible, **named)
    # A single key gets all the attention, so this is the result for equal weights.
    evenly = layer(query[:, :1], ops.mean(value, 1, keepdims=True), key[:, :1])
    return _unless_blind(visible, result, evenly)


def _unless_blind(visible: Any, result: Any, evenly: Any) -> Any:
    """A query that sees no value weighs all of them equally in Keras 2, and gets 0 in Keras 3."""
    return ops.where(ops.any(visible, -1, keepdims=True), result, evenly)
