"""Tells the user what shrinking has changed."""

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common import tables
from lingvo_lite.compiler.evaluate import in_float
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.ir.graph import Graph
from lingvo_lite.metrics import grading
from lingvo_lite.pruning.budget import TITLES, Cost


def table(graph: Graph, narrow: Graph, before: Cost, after: Cost) -> str:
    kernels = (each.each(ops.Conv, ops.Dense, ops.Deconv) for each in (graph, narrow))
    widths = [
        (old.name.replace("/", "."), old.output.shape[-1], new.output.shape[-1])
        for old, new in zip(*kernels, strict=True)
    ]
    totals = [(TITLES[key], before.amounts[key], after.amounts[key]) for key in before.amounts]
    rows = [(name, f"{old:,}", f"{new:,}") for name, old, new in widths + totals]
    result = tables.table(["Channels of layer"], ["Before", "After"], rows)
    result.rows[len(widths) - 1].end_section = True
    return tables.plain_text(result)


def grades(graph: Graph, narrow: Graph, unseen: Samples) -> list[str]:
    """Returns a sentence for each output, on how far it has moved."""
    if not unseen:
        return []
    pairs = zip(_outputs(narrow, unseen), _outputs(graph, unseen), strict=True)
    ratios = [min(g.snr_db, g.centered_db) for g in (grading.grade(*pair) for pair in pairs)]
    return [
        f"Before any training, output {name!r} has an SNR of {ratio:.1f} dB against the original "
        f"model's, on {len(unseen)} unseen samples."
        for name, ratio in zip(graph.output_interface.names, ratios, strict=True)
    ]


def _outputs(graph: Graph, samples: Samples) -> list[np.ndarray]:
    by_output = zip(*(in_float.run(graph, x) for x in samples.batches()), strict=True)
    return [np.concatenate([np.ravel(y) for y in batches]) for batches in by_output]
