"""Merges the linear branches of a sum, such as 3x3 + 1x1 + identity, into one kernel.

Safe when the branches read one tensor at one stride, have no activation and feed only the sum. It
is done where the merged kernel is no larger than the branches together.
"""

import functools
from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor
from lingvo_lite.graph.rewrites import kernels
from lingvo_lite.graph.rewrites.fold_scales import is_bare


def merge_branches(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Binary):
        is_inner = _is_partial_sum(graph, node.output) and _is_sum(node.output.readers[0].op)
        if not _is_sum(node.op) or is_inner:
            continue
        terms, merged = _terms(graph, node), []
        is_branch = {
            t: is_bare(graph, t, ops.Linear) and t.shape == node.output.shape for t in terms
        }
        branches = sorted(filter(is_branch.get, terms), key=lambda t: -t.op.kernel.size)
        for main in branches:
            if main not in terms:
                continue
            source = main.producer.input
            for other in [t for t in terms if t is not main and t.shape == main.shape]:
                is_sibling = is_branch[other] and other.producer.input is source
                if (is_sibling or other is source) and _add_into(
                    main, other.op if is_sibling else None
                ):
                    terms.remove(other)
                    merged.append(other.producer.name if is_sibling else node.name)
        if merged:
            _sum_up(graph, node, terms)
            yield from merged


def _is_sum(op: ops.Op) -> bool:
    return isinstance(op, ops.Binary) and op.kind == "ADD"


def _is_partial_sum(graph: Graph, tensor: Tensor) -> bool:
    return _is_sum(tensor.op) and is_bare(graph, tensor, ops.Binary)


def _terms(graph: Graph, node: Node) -> list[Tensor]:
    terms, pending = [], list(node.inputs)
    while pending:
        tensor = pending.pop()
        if _is_partial_sum(graph, tensor):
            pending += tensor.producer.inputs
        else:
            terms.append(tensor)
    return terms[::-1]


def _add_into(main: Tensor, other: ops.Linear | None) -> bool:
    """Adds `other`, or else the identity, to the op that makes `main`, if that pays."""
    ones = np.ones(main.op.channels, np.float32)
    other = other or ops.ChannelScale(kernel=ones, bias=0 * ones)
    pair = kernels.aligned([main.op, other], main.producer.input.shape)
    if not pair or pair[0].kernel.size > main.op.kernel.size + other.kernel.size:
        return False
    a, b = pair
    main.producer.op = a.replace(kernel=a.kernel + b.kernel, bias=a.bias + b.bias)
    return True


def _sum_up(graph: Graph, node: Node, terms: list[Tensor]) -> None:
    def add(a: Tensor, b: Tensor) -> Tensor:
        return graph.add(ops.Binary(kind="ADD"), [a, b], f"{node.name}/sum")

    if len(terms) > 1:
        graph.update(node, node.op, [functools.reduce(add, terms[:-1]), terms[-1]])
    else:  # The kernel takes the sum's place and name, since it gives the sum's result.
        merged = terms[0].op.replace(activation=node.op.activation)
        graph.update(node, merged, terms[0].producer.inputs)
