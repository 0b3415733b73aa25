"""Moves ReLU and ReLU6 into the op before them, where TFLite applies them at no cost.

This is safe when nothing else reads that op's result. They can also move past a Concat of such
results, and past max pooling.
"""

from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.compiler.rewrites.fold_scales import joined_parts, open_producer
from lingvo_lite.ir.graph import Graph, Node, Tensor


def fuse_activations(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Activation):
        if node.op.name not in ops.FUSIBLE:
            continue
        source, pool = node.input, node.input.made_by(ops.Pool)
        if pool and pool.op.kind == "MAX" and graph.is_private(source):
            source = pool.input
        parts = joined_parts(graph, source)
        hosts = [host for part in parts if (host := _host(graph, part))]
        if len(hosts) < len(parts):
            continue
        for host in hosts:
            host.op = host.op.replace(activation=node.op.name)
            if not graph.for_training:
                host.absorb(node)
        graph.replace(node.output, node.input)
        yield node.name


def _host(graph: Graph, tensor: Tensor) -> Node | None:
    """Returns the node that computes `tensor`, if it can also apply an activation."""
    binary = open_producer(graph, tensor, ops.Binary)
    if binary and binary.op.kind in ("ADD", "SUB", "MUL"):
        return binary
    return open_producer(graph, tensor, ops.Linear)
