"""Merges the linear branches of a sum, such as 3x3 + 1x1 + identity, into one kernel.

This is safe when the branches read the same tensor with the same stride, have no activation and
feed only the sum. It is done only if the merged kernel is no larger than the branches together.
"""

import functools
from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.compiler.rewrites import kernels
from lingvo_lite.compiler.rewrites.fold_scales import open_producer
from lingvo_lite.ir.graph import Graph, Node, Tensor


def merge_branches(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Binary):
        # A sum of many terms is a tree of additions, which is handled once, at its root.
        is_inner = _partial_sum(graph, node.output) and _is_sum(node.output.readers[0].op)
        if not _is_sum(node.op) or is_inner:
            continue
        terms, merged = _terms(graph, node), []
        branches = {
            term: branch
            for term in terms
            if (branch := open_producer(graph, term, ops.Linear))
            and term.shape == node.output.shape
        }
        for main in sorted(branches.values(), key=lambda branch: -branch.op.kernel.size):
            if main.output not in terms:
                continue
            for term in [t for t in terms if t is not main.output and t.shape == main.output.shape]:
                other = branches.get(term)
                if other and other.input is main.input:
                    op, name = other.op, other.name
                elif term is main.input:
                    op, name = ops.ChannelScale.identity(main.op.channels), node.name
                else:
                    continue
                if _add_into(main, op):
                    main.absorb(node if term is main.input else other)
                    kernels.keep_frozen(main, node if term is main.input else other)
                    terms.remove(term)
                    merged.append(name)
        if not merged:
            continue
        if len(terms) > 1:
            _sum_up(graph, node, terms)
        else:  # The kernel takes the sum's place and name, since it gives the sum's result.
            only = branches[terms[0]]
            node.absorb(only)
            node.source = only.source
            graph.update(node, only.op.replace(activation=node.op.activation), only.inputs)
        yield from merged


def _is_sum(op: ops.Op) -> bool:
    return isinstance(op, ops.Binary) and op.kind == "ADD"


def _partial_sum(graph: Graph, tensor: Tensor) -> Node | None:
    """Returns the addition that computes `tensor`, if its terms may be regrouped."""
    node = open_producer(graph, tensor, ops.Binary)
    return node if node and _is_sum(node.op) else None


def _terms(graph: Graph, node: Node) -> list[Tensor]:
    """Returns the terms of the tree of additions that ends in `node`, from left to right."""
    terms, pending = [], list(node.inputs)
    while pending:
        tensor = pending.pop()
        if partial := _partial_sum(graph, tensor):
            pending += partial.inputs
        else:
            terms.append(tensor)
    return terms[::-1]


def _add_into(main: Node[ops.Linear], other: ops.Linear) -> bool:
    """Adds the weights of `other` to those of `main`, unless that takes more weights than both."""
    pair = kernels.aligned([main.op, other], main.input.shape)
    if not pair or pair[0].kernel.size > main.op.kernel.size + other.kernel.size:
        return False
    a, b = pair
    main.op = a.replace(kernel=a.kernel + b.kernel, bias=a.bias + b.bias)
    return True


def _sum_up(graph: Graph, node: Node, terms: list[Tensor]) -> None:
    def add(a: Tensor, b: Tensor) -> Tensor:
        return graph.add(ops.Binary(kind="ADD"), [a, b], node.origin.at("sum"))

    graph.update(node, node.op, [functools.reduce(add, terms[:-1]), terms[-1]])
