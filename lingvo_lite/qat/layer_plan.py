"""Asks `placement` where a layer on its own quantizes, by giving it the layer's little graph."""

import dataclasses

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common.nests import Interface
from lingvo_lite.compiler import passes
from lingvo_lite.compiler.placement import scale_groups
from lingvo_lite.compiler.rewrites.fuse_activations import fuse_activations
from lingvo_lite.compiler.tracing.lowering import Emitter
from lingvo_lite.compiler.tracing.traced_graph import TracedGraph
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ir.origin import Origin

# Where observers go depends on neither sizes nor weights, so the smallest ones serve.
_SHAPE = (1, 1, 1, 1)
_KERNEL = ops.Dense(kernel=np.ones((1, 1), np.float32), bias=np.zeros(1, np.float32))


@dataclasses.dataclass(frozen=True)
class LayerPlan:
    """A layer's tensors by name. Saved weights rely on the names of observers and their order."""

    names: dict[Tensor, str] = dataclasses.field(default_factory=dict)
    observers: dict[str, tuple[float, int] | None] = dataclasses.field(default_factory=dict)
    """For each observed tensor, the scale and zero point that TFLite prescribes, or None."""
    shared: dict[str, Node] = dataclasses.field(default_factory=dict)
    """The tensors that have the quantization parameters of the input, and the node of each."""
    activation: tuple[Node, ...] = ()
    """The node before the activation, which may have absorbed it, and the activation's own."""


def for_kernel(activation: str, activates_first: bool, quantizes_output: bool) -> LayerPlan:
    """With `activates_first`, a stand-in for batch norm and the activation precede the kernel."""
    graph = _empty_graph()
    emit = Emitter(graph, "layer")
    y = emit.activation(activation, emit(_KERNEL, graph.inputs[0]))
    graph.set_outputs([emit(_KERNEL, y) if activates_first else y])
    passes.run(graph, [(fuse_activations,)])
    nodes = graph.nodes()
    if not quantizes_output:
        nodes[-1].rounds_output = False
    own = nodes[:-1] if activates_first else nodes
    names = {node.output: "gate" for node in own}
    names |= {own[0].output: "linear"}
    names |= {own[-1].output: "middle"}
    return dataclasses.replace(_place(graph, names), activation=tuple(own))


def for_op(op: ops.Op) -> LayerPlan:
    graph = _empty_graph()
    graph.set_outputs([graph.add(op, graph.inputs, Origin("layer"))])
    return _place(graph, {})


def _empty_graph() -> TracedGraph:
    return TracedGraph("layer", [Tensor(_SHAPE)], Interface(None))


def _place(graph: Graph, inner_names: dict[Tensor, str]) -> LayerPlan:
    plan = LayerPlan(inner_names | {graph.inputs[0]: "input", graph.outputs[0]: "output"})
    groups = {tensor: group for group in scale_groups.place(graph) for tensor in group.tensors}
    for tensor in filter(groups.__contains__, graph.tensors()):
        group = groups[tensor]
        if tensor.producer and group is groups[graph.inputs[0]]:
            plan.shared[plan.names[tensor]] = tensor.producer
        else:
            plan.observers[plan.names[tensor]] = group.fixed.fixed if group.fixed else None
    return plan
