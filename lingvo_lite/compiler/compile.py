"""The one way from a traced graph to the graph of a file."""

import dataclasses

from lingvo_lite.compiler.calibrate.stage import calibrate
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.legalize.stage import legalize
from lingvo_lite.compiler.recipe import Recipe
from lingvo_lite.compiler.rewrites.stage import rewrite
from lingvo_lite.compiler.size_limit import require_room
from lingvo_lite.compiler.streaming.stage import stream
from lingvo_lite.compiler.streaming.timeline import Timeline
from lingvo_lite.compiler.to_builtins import to_builtins
from lingvo_lite.ir.graph import Graph
from lingvo_lite.tflite.builtin_graph import BuiltinGraph


@dataclasses.dataclass(frozen=True)
class Compiled:
    """The graph after each stage, since the proof compares them.

    Attributes:
        step: The streaming step, or else `annotated` again.
        timeline: How the tensors of `annotated` move in time, if the file streams.
    """

    recipe: Recipe
    target: str
    rewritten: Graph
    annotated: Graph
    step: Graph
    legal: Graph
    builtin: BuiltinGraph
    timeline: Timeline | None


def compile(graph: Graph, samples: Samples, recipe: Recipe, target: str) -> Compiled:
    """`graph` is not changed. Nothing is checked here but that each stage leaves a valid graph."""
    recipe.require_target(target)
    require_room(graph)
    rewritten = rewrite(graph, samples, recipe, target)
    annotated = calibrate(rewritten, samples, recipe, target)
    timeline = Timeline.aligned(annotated) if recipe.stream_frames else None
    step = stream(annotated, samples, recipe, target) if timeline else annotated
    legal = legalize(step, recipe, target)
    builtin = to_builtins(legal, recipe.storage)

    builtin.metadata = {
        "precision": recipe.precision,
        "inputs": step.input_interface.nest,
        "outputs": step.output_interface.nest,
    }
    # `compare` must know of these two, since they change what the tensors in between hold.
    if samples and "flush weights" in legal.changes:
        builtin.metadata["flushed"] = True
    if "equalize channels" in legal.changes:
        builtin.metadata["equalized"] = True
    if timeline and recipe.stream_frames:
        builtin.metadata["stream"] = timeline.record(annotated, recipe.stream_frames, step.states)
    return Compiled(recipe, target, rewritten, annotated, step, legal, builtin, timeline)
