"""Rewrites of the flat graph. Each yields the name of every node that it changed."""

from collections.abc import Callable, Iterator, Sequence

from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.legalize.lift_sequences import lift_sequences
from lingvo_lite.compiler.rewrites.absorb_padding import absorb_padding
from lingvo_lite.compiler.rewrites.average_globally import average_globally
from lingvo_lite.compiler.rewrites.cancel_layouts import cancel_layouts
from lingvo_lite.compiler.rewrites.cancel_slices import cancel_slices
from lingvo_lite.compiler.rewrites.channels.flush_weights import flush_weights
from lingvo_lite.compiler.rewrites.channels.prune_channels import prune_channels
from lingvo_lite.compiler.rewrites.fold_scales import fold_scales
from lingvo_lite.compiler.rewrites.fold_scales_forward import fold_scales_forward
from lingvo_lite.compiler.rewrites.fuse_activations import fuse_activations
from lingvo_lite.compiler.rewrites.fuse_hard_swish import fuse_hard_swish
from lingvo_lite.compiler.rewrites.merge_branches import merge_branches
from lingvo_lite.compiler.rewrites.merge_siblings import merge_siblings
from lingvo_lite.compiler.rewrites.move_shuffles import move_shuffles
from lingvo_lite.compiler.rewrites.settle_quantization import settle_quantization
from lingvo_lite.ir.graph import Graph

FLUSHED = "flush weights"

Rewrite = Callable[[Graph], Iterator[str]]
Changes = dict[str, list[str]]
"""For the title of each rewrite, the names of the nodes that it changed."""

_EXACT = (
    cancel_layouts,
    cancel_slices,
    fold_scales,
    fuse_activations,
    fuse_hard_swish,
    absorb_padding,
    average_globally,
    merge_branches,
    merge_siblings,
    fold_scales_forward,
    move_shuffles,
)


def simplify(graph: Graph, samples: Samples | None = None) -> Changes:
    """Applies every rewrite that makes inference cheaper, and returns what each one changed.

    With `samples`, it also removes vanishing weights that make no difference on them.
    """
    settle_quantization(graph)
    changes = apply(graph, _EXACT)
    names = list(dict.fromkeys(flush_weights(graph, samples)))
    if pruned := apply(graph, [prune_channels], {FLUSHED: names} if names else None):
        changes = apply(graph, _EXACT, changes | pruned)
    return changes


def lay_out(graph: Graph, changes: Changes) -> Changes:
    """Applies the rewrites that bring tensors into the layout of TFLite's ops. Call it last."""
    return apply(graph, [lift_sequences, cancel_layouts], changes)


def apply(graph: Graph, rewrites: Sequence[Rewrite], earlier: Changes | None = None) -> Changes:
    """Runs `rewrites` until none finds anything, and adds what they changed to `earlier`."""
    changes = {title: dict.fromkeys(names) for title, names in (earlier or {}).items()}
    is_settled = False
    while not is_settled:
        is_settled = True
        for rewrite in rewrites:
            for name in rewrite(graph):
                changes.setdefault(rewrite.__name__.replace("_", " "), {})[name] = None
                is_settled = False
    return {title: list(names) for title, names in changes.items()}
