"""Finds the nodes of the layers that a user keeps in float."""

from collections.abc import Iterable, Sequence

import keras

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.ir.graph import Graph, Node
from lingvo_lite.ir.precision import Reason
from lingvo_lite.layers.keras_internals import sublayers
from lingvo_lite.ops.opaque import Opaque


def layer_names(model: keras.layers.Layer) -> list[str]:
    return [layer.name for layer in sublayers(model, recursive=True)]


def require_layers(
    names: Iterable[str], graph: Graph, model: keras.Model, key: str = "float_layers"
) -> None:
    """Takes the names of layers, and those that reports give their further calls and parts."""
    require_names(names, layer_names(model) + [node.origin.layer for node in graph.nodes()], key)


def require_names(names: Iterable[str], known: Sequence[str], key: str = "float_layers") -> None:
    for name in map(layer_of, names):
        if name not in known:
            hint = wording.suggest(name, known)
            raise UserError(f"{key} has {name!r}, which is no layer of the model. {hint}")


def layer_of(given: str) -> str:
    """A user may copy `conv/bn` from a report, which means the layer `conv`."""
    return given.partition("/")[0]


def names_of(node: Node) -> list[str]:
    """Returns the blocks around `node`, its layer, and those inside it, the outermost first."""
    own = [*node.origin.path, node.origin.layer]
    if node.source:
        own.append(node.source.layer.name)
    if isinstance(node.op, Opaque) and isinstance(node.op.operation, keras.layers.Layer):
        own += layer_names(node.op.operation)
    return own


def belongs_to(node: Node, names: Iterable[str]) -> bool:
    """Whether `node` is part of a named layer or block, or is an unknown layer that holds one."""
    return not set(map(layer_of, names)).isdisjoint(names_of(node))


def keep_layers_in_float(graph: Graph, names: Sequence[str]) -> None:
    for node in graph.nodes() if names else ():
        if belongs_to(node, names):
            node.set_precision("float32", Reason.FLOAT_LAYERS)
