"""Finds the float tensors that hold token ids or other indices, which must never be rounded."""

import functools
from collections.abc import Callable, Sequence

from lingvo_lite import ops
from lingvo_lite.compiler.integer_rules import shared_inputs
from lingvo_lite.compiler.placement.distances import distance_tensors
from lingvo_lite.compiler.placement.opaque_contents import (
    Contents,
    contents,
    hides_kernels,
    is_kernel,
)
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ir.precision import Reason

_Inspect = Callable[[Node], Contents]


def keep_indices_exact(graph: Graph) -> set[Tensor]:
    """Returns the tensors that hold indices or distances, and leaves their ops in float."""
    nodes, inspect = graph.nodes(), functools.cache(contents)
    exact, users = _becoming_integers(nodes, inspect)
    exact |= _leaving_as_floats(graph, nodes, inspect) | distance_tensors(graph)
    for node in nodes:
        # Other columns are cut out in float too, so that the indices do not widen their range.
        is_beside = node not in users and exact.intersection(shared_inputs(node))
        makes_indices = node.inputs and exact.intersection(node.outputs)
        if is_beside or (makes_indices and not hides_kernels(node)):
            node.set_precision("float32", Reason.EXACT)
    for tensor in filter(exact.__contains__, graph.tensors()):
        others = [r for r in tensor.readers if not r.stays_float and r not in users]
        copy_for(graph, tensor, others)
    return exact


def copy_for(graph: Graph, tensor: Tensor, readers: Sequence[Node]) -> None:
    """Gives `readers` a copy of an exact tensor, which may be rounded."""
    if readers:
        copy = graph.insert_after(tensor, ops.Requantize(), readers[0].origin.at("input"), readers)
        copy.set_precision("float32", Reason.EXACT)


def _becoming_integers(nodes: list[Node], inspect: _Inspect) -> tuple[set[Tensor], set[Node]]:
    """Returns the tensors on the way to a cast to integers, and the nodes that cast."""
    # What a kernel has computed, or training has rounded, is an estimate and not an index.
    estimates: set[Tensor] = set()
    for node in nodes:
        if is_kernel(node) or any(x.quant or x in estimates for x in node.inputs):
            estimates.update(tensor for tensor in node.outputs if tensor.is_float)
    exact: set[Tensor] = set()
    users: set[Node] = set()
    for node in reversed(nodes):
        floats = [x for x in node.inputs if x.is_float and not x.quant and x not in estimates]
        if exact.intersection(node.outputs):
            exact.update(floats)
        elif floats:
            is_cast = node.op.builtin == "CAST" and "int" in node.output.dtype
            places = {0} if is_cast or node.as_a(ops.Lookup) else inspect(node).index_inputs
            exact.update(x for place in places if (x := node.inputs[place]) in floats)
            users.update([node] if places else [])
    return {x for x in exact if not isinstance(x.op, ops.Constant)}, users


def _leaving_as_floats(graph: Graph, nodes: list[Node], inspect: _Inspect) -> set[Tensor]:
    """Returns the tensors between a cast of integers to float and an output."""
    carriers: set[Tensor] = set()
    for node in nodes:
        is_cast = isinstance(node.op, ops.Cast) and node.input.dtype in ("int32", "int64")
        computed = [x for x in node.inputs if not isinstance(x.op, ops.Constant)]
        is_offset = isinstance(node.op, ops.ChannelScale | ops.Binary) and len(computed) == 1
        is_passed_on = carriers.intersection(node.inputs) and (
            is_offset or _moves(node) or inspect(node).only_moves
        )
        if is_cast or is_passed_on or inspect(node).gives_indices:
            carriers.update(y for y in node.outputs if y.is_float and not y.quant)
    exact = carriers.intersection(graph.outputs)
    for node in reversed(nodes):
        if exact.intersection(node.outputs):
            exact |= carriers.intersection(node.inputs)
    return exact


def _moves(node: Node) -> bool:
    return bool(shared_inputs(node)) or isinstance(node.op, ops.Reshape | ops.Slice | ops.Concat)
