"""Turns a graph that was traced for training into a float graph for inference."""

from lingvo_lite.ir.graph import Graph
from lingvo_lite.layers.rebuilt.masked_output import AttachMask
from lingvo_lite.ops.opaque import TrainingOnly


def for_inference(graph: Graph) -> Graph:
    """Returns a copy without dropout, the outputs' masks, or any mark of fake quantization."""
    graph = graph.copy()
    graph.for_training = graph.is_quantized = False
    for node in graph.each():
        node.rounds_output = True
        if isinstance(node.op, TrainingOnly | AttachMask):
            graph.replace(node.output, node.input)
    return graph
