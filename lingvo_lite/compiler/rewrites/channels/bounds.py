"""Bounds on the magnitude of each channel, which hold for all inputs that cause no overflow."""

import numpy as np

from lingvo_lite import ops
from lingvo_lite.ir.graph import Graph, Node, Tensor

_LARGEST = float(np.finfo(np.float32).max)
_CEILINGS = {"RELU6": 6.0, "SIGMOID": 1.0, "TANH": 1.0, "SOFTMAX": 1.0}
_SHRINKING = ("NONE", "RELU", "RELU6", "TANH", "GELU", "HARD_SWISH", "ELU")
"""The activations whose result is never larger in magnitude than their input."""
_SELECTING = (
    ops.Concat | ops.Pool | ops.Reduce | ops.Reshape | ops.Shuffle | ops.Slice | ops.Transpose
    | ops.Upsample
)  # fmt: skip
"""The ops that only move, pick or average values."""


def bounds(graph: Graph) -> dict[Tensor, np.ndarray]:
    """Returns, for each tensor, a float64 bound for each entry of its last axis."""
    found = {tensor: _filled(tensor, _LARGEST) for tensor in graph.inputs}
    for node in graph.nodes():
        found.update((tensor, _filled(tensor, _LARGEST)) for tensor in node.outputs)
        if node.output.is_float:
            limit = _bound(node, [found[tensor] for tensor in node.inputs])
            found[node.output] = np.minimum(found[node.output], limit)
    return found


def _filled(tensor: Tensor, value: float) -> np.ndarray:
    return np.full((1, *tensor.shape)[-1] or 1, value)


def _bound(node: Node, inputs: list[np.ndarray]) -> np.ndarray | float:
    op = node.op
    if isinstance(op, ops.Linear):
        terms = np.abs(op.kernel) * op.per_weight(inputs[0])
        return _activated(op.activation, terms.reshape(-1, op.channels).sum(0) + np.abs(op.bias))
    if isinstance(op, ops.Activation):
        return _activated(op.name, inputs[0])
    if isinstance(op, ops.Binary):
        a, b = inputs
        return _activated(op.activation, a * b if op.kind == "MUL" else a + b)
    if isinstance(op, ops.Constant):
        return float(np.abs(op.value).max(initial=0))
    if isinstance(op, _SELECTING | ops.Pad):
        fill = abs(op.value) if isinstance(op, ops.Pad) else 0.0
        if sources := node.channel_sources():
            pairs = zip(inputs, sources, strict=True)
            picked = [np.where(picks >= 0, limit[picks], 0) for limit, picks in pairs]
            return np.asarray(np.max(picked, 0, initial=fill))
        return max(fill, *(float(limit.max()) for limit in inputs))
    return _LARGEST


def _activated(name: str, limit: np.ndarray) -> np.ndarray | float:
    ceiling = _CEILINGS.get(name, _LARGEST)
    return np.asarray(np.minimum(limit, ceiling)) if name in _SHRINKING else ceiling
