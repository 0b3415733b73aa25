"""The streaming stage: from an annotated graph for whole clips to that of one streaming step."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from lingvo_lite.common.arrays import spread
from lingvo_lite.common.nests import Batch
from lingvo_lite.compiler import passes
from lingvo_lite.compiler.calibrate import ranges
from lingvo_lite.compiler.calibrate.trial_file import TrialFile
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.passes import Passes
from lingvo_lite.compiler.recipe import Recipe
from lingvo_lite.compiler.rewrites.cancel_layouts import cancel_new_layouts
from lingvo_lite.compiler.rewrites.stage import spelling_out
from lingvo_lite.compiler.streaming.step import keep_states
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.ir.stage import Stage

_MOST_CALIBRATED_STEPS = 4096


def stream(graph: Graph, samples: Samples, recipe: Recipe, target: str) -> Graph:
    clips = samples.batches(recipe.input_shapes(graph)) if recipe.bits else []
    known: set[Tensor] = set()

    def note_tensors(graph: Graph) -> None:
        known.update(graph.tensors())

    steps: Passes = [
        partial(keep_states, recipe=recipe),
        cancel_new_layouts,
        note_tensors,
        *spelling_out(recipe, target),
        *([partial(calibrate_step, known=known, clips=clips, recipe=recipe)] if clips else []),
    ]
    return passes.run_stage(Stage.ANNOTATED, graph, steps)


def calibrate_step(
    graph: Graph, known: set[Tensor], clips: Sequence[Batch], recipe: Recipe
) -> None:
    """Finds the ranges of the tensors that were not `known` before the layers were spelled out."""
    groups = [g for g in ranges.groups_to_calibrate(graph, recipe) if set(g.observed) - known]
    if not groups:
        return
    frames, states = recipe.stream_frames or 1, graph.inputs[len(clips[0]) :]
    observed = [tensor for group in groups for tensor in group.observed]
    next_states = graph.outputs[len(graph.outputs) - graph.states :]
    trial = TrialFile(graph, [*observed, *next_states], recipe.in_float())
    steps = sum(clip[0].shape[1] // frames for clip in clips)

    def values() -> Iterator[tuple[Tensor, np.ndarray]]:
        for clip in spread(clips, len(clips) * _MOST_CALIBRATED_STEPS // max(steps, 1)):
            state = [np.zeros([size or 1 for size in t.shape], t.dtype) for t in states]
            for start in range(0, clip[0].shape[1], frames):
                new = [x.take(range(start, start + frames), 1, mode="wrap") for x in clip]
                results = trial(new + state)
                state = results[len(observed) :]
                yield from zip(observed, results, strict=False)

    ranges.assign(groups, ranges.observe(values()), recipe.bits or 8)
