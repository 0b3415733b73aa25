"""Rewrites of the flat graph. Each yields the name of every node that it changed."""

from collections.abc import Callable, Iterator, Sequence

from lingvo_lite.graph.ir import Graph
from lingvo_lite.graph.rewrites.fold_scales import fold_scales
from lingvo_lite.graph.rewrites.fuse_activations import fuse_activations

Rewrite = Callable[[Graph], Iterator[str]]
Changes = dict[str, list[str]]

INFERENCE: Sequence[Rewrite] = (fold_scales, fuse_activations)


def apply(graph: Graph, rewrites: Sequence[Rewrite] = INFERENCE) -> Changes:
    """Runs `rewrites` until none finds anything, and returns what each one changed."""
    changes: Changes = {}
    is_settled = False
    while not is_settled:
        is_settled = True
        for rewrite in rewrites:
            for name in rewrite(graph):
                changes.setdefault(rewrite.__name__.replace("_", " "), []).append(name)
                is_settled = False
    return changes
