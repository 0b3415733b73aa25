"""Finds the kernels that the argument `weight_bits` gives 4 bits."""

from collections.abc import Mapping

import keras

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.names import whole_layer
from lingvo_lite.compiler.placement.float_layers import known_names, names_of, require_names
from lingvo_lite.hyperparams.checks import is_whole
from lingvo_lite.ir.graph import Graph, Node
from lingvo_lite.ops.opaque import Opaque

WeightBits = int | Mapping[str, int]

RULE = "must be 8 or 4, or a dict that gives one of these for layers by name."


def is_valid(weight_bits: object) -> bool:
    if not isinstance(weight_bits, Mapping):
        return _is_width(weight_bits)
    return all(isinstance(name, str) and _is_width(bits) for name, bits in weight_bits.items())


def _is_width(bits: object) -> bool:
    return is_whole(bits, 1) and bits in (4, 8)


def asks_for_int4(weight_bits: WeightBits) -> bool:
    return 4 in weight_bits.values() if isinstance(weight_bits, Mapping) else weight_bits == 4


def can_be_int4(node: Node) -> bool:
    """A dense kernel is written as a convolution, which needs a reshape from a higher rank."""
    if isinstance(node.op, ops.Dense):
        return node.input.rank <= 4 or node.input.shape.count(None) <= 1
    return isinstance(node.op, ops.Conv)


def bits_of(node: Node, weight_bits: WeightBits) -> int:
    """Returns the width that is asked for. The name of a layer overrides that of its block."""
    if not isinstance(weight_bits, Mapping):
        return int(weight_bits)
    by_layer = {whole_layer(name): int(bits) for name, bits in weight_bits.items()}
    return next((by_layer[name] for name in reversed(names_of(node)) if name in by_layer), 8)


def require_kernels(weight_bits: WeightBits, graph: Graph, model: keras.Model) -> None:
    """Refuses a name that is unknown, or that asks 4 bits of a layer that cannot have them."""
    if not isinstance(weight_bits, Mapping):
        return
    require_names(map(whole_layer, weight_bits), known_names(graph, model), "weight_bits")
    nodes = [
        node
        for node in graph.nodes()
        if can_be_int4(node) or (isinstance(node.op, Opaque) and node.op.hides_kernels)
    ]
    possible = {name for node in nodes for name in names_of(node)}
    for name, bits in weight_bits.items():
        if bits == 4 and whole_layer(name) not in possible:
            raise UserError(
                f"weight_bits gives 4 bits to layer {name!r}, which has no kernel that can take "
                "them. Name convolutions, dense layers, or blocks that hold some. Transposed, "
                "recurrent and embedding weights keep 8 bits."
            )
