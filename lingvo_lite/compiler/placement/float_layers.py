"""Finds the nodes of the layers that a user keeps in float."""

from collections.abc import Collection, Iterable, Sequence

import keras

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.names import whole_layer
from lingvo_lite.ir.graph import Graph, Node
from lingvo_lite.layers.keras_internals import sublayers
from lingvo_lite.ops.opaque import Opaque


def layer_names(model: keras.layers.Layer) -> list[str]:
    return [layer.name for layer in sublayers(model, recursive=True)]


def known_names(graph: Graph, model: keras.Model) -> list[str]:
    """Returns the names of the layers, and those that reports give their further calls."""
    return layer_names(model) + [whole_layer(node.name) for node in graph.nodes()]


def require_names(names: Iterable[str], known: Sequence[str], key: str = "float_layers") -> None:
    for name in names:
        if name not in known:
            hint = wording.suggest(name, known)
            raise UserError(f"{key} has {name!r}, which is no layer of the model. {hint}")


def names_of(node: Node) -> list[str]:
    """Returns the blocks around `node`, its layer, and those inside it, the outermost first."""
    own = [*node.within, whole_layer(node.name)]
    if node.source:
        own.append(node.source.layer.name)
    if isinstance(node.op, Opaque) and isinstance(node.op.operation, keras.layers.Layer):
        own += layer_names(node.op.operation)
    return own


def belongs_to(node: Node, names: Collection[str]) -> bool:
    """Whether `node` is part of a named layer or block, or is an unknown layer that holds one."""
    return any(name in names for name in names_of(node))


def exempt(graph: Graph, model: keras.Model, names: Iterable[str]) -> None:
    """Keeps the named layers of a newly traced graph in float. Unknown names are refused."""
    layers, nodes = [whole_layer(name) for name in names], graph.nodes()
    if not layers:
        return
    require_names(layers, known_names(graph, model))
    for node in nodes:
        if belongs_to(node, layers):
            node.exemption = "float"
