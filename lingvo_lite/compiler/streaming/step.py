"""Turns a graph for whole clips into one streaming step.

The streaming step takes new frames and states, and returns output frames and new states. A state
holds the latest frames of one tensor, with that tensor's quantization parameters. This works for
every graph that has a Timeline.
"""

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.streaming.timeline import Timeline
from lingvo_lite.ir.graph import Graph, Node, Tensor


def stream(graph: Graph, timeline: Timeline, frames: int, batch_size: int) -> int:
    """Appends the states to the graph's inputs and outputs, and returns how many there are."""
    nodes, given = graph.nodes(), len(graph.inputs)
    for node in nodes:
        if node.output in timeline.timings and frames % timeline.timings[node.output].stride:
            stride = timeline.timings[node.output].stride
            raise UserError(
                f"Layer {node.name!r} gives a frame for every {stride} "
                f"input frames, which does not divide stream_frames={frames}. Use a multiple of "
                f"{timeline.stride}."
            )
    for node in nodes:
        if node.output in timeline.timings:
            _drop_time_borders(node)
    for tensor, timing in timeline.timings.items():
        tensor.shape = (tensor.shape[0], frames // timing.stride, *tensor.shape[2:])
    states = _States(graph)
    for node, histories in timeline.histories.items():
        for position, history in enumerate(histories):
            x = node.inputs[position]
            if x in timeline.timings:
                new = x.shape[1] or 0
                past = history.past - new if node in timeline.heads else history.past
                node.inputs[position] = states.read(
                    node, x, past, new if history.keep == 0 else history.keep
                )
        if (pool := node.as_a(ops.Pool)) and node.output in timeline.timings:
            _pad_other_axes(graph, pool)
    for recurrent in timeline.recurrences:
        states.add_recurrence(recurrent, timeline.timings[recurrent.input].delay, batch_size)
    graph.nodes()
    return len(graph.inputs) - given


def _drop_time_borders(node: Node) -> None:
    """Removes padding and cropping in time, because the states supply the earlier frames."""
    op = node.op
    if isinstance(op, ops.Pad):
        node.op = op.replace(pads=(op.pads[0], (0, 0), *op.pads[2:]))
    elif isinstance(op, ops.Slice):
        node.op = op.replace(bounds=(op.bounds[0], (None, None, None), *op.bounds[2:]))
    elif isinstance(op, ops.Reshape):
        node.op = op.replace(shape=(0, 0, *op.shape[2:]))
    elif isinstance(op, ops.Conv | ops.Pool) and 1 in op.window.mixed_axes():
        pads = op.window.pads_for((None, op.window.strides[0], *node.input.shape[2:]))
        if pads is None:
            raise UserError(f"Layer {node.name!r} cannot be streamed: fix all sizes but time.")
        node.op = op.replace(window=op.window.with_pads(((0, 0), *pads[1:])))
    if isinstance(op, ops.Pad | ops.Slice) and not node.op.mixed_axes(node.input.rank):
        node.op = ops.Reshape(shape=(0,) * node.input.rank)  # `cancel_layouts` removes this.


def _pad_other_axes(graph: Graph, node: Node[ops.Pool]) -> None:
    """Pads the axes other than time, since TFLite's pooling can only pad all axes or none."""
    window = node.op.window
    if window.pads is None or window.is_valid:
        return
    if window.equals_same(node.input.shape):
        node.op = node.op.replace(window=window.with_pads(None))
    elif node.op.kind == "MAX":
        pad = ops.Pad(pads=((0, 0), *window.pads, (0, 0)), value=ops.LOWEST)
        node.inputs = [_quantized_like(node.input, graph.add(pad, node.inputs, f"{node.name}/pad"))]
        node.op = node.op.replace(window=ops.Window.of(window.size, window.strides))
    else:
        raise UserError(
            f"Layer {node.name!r} cannot be streamed: it averages with SAME padding in frequency. "
            "Use VALID, or pool the two axes in two layers."
        )


def _quantized_like(source: Tensor, tensor: Tensor) -> Tensor:
    tensor.quant, tensor.dtype = source.quant, source.dtype
    if tensor.producer and not source.quant:  # Frames between two float layers stay in float.
        tensor.producer.exemption = "float"
    return tensor


class _States:
    """Adds states to a graph. Nodes that need the same old frames of a tensor share one state."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._joined: dict[tuple[Tensor, int], Tensor] = {}

    def add_recurrence(self, node: Node[ops.Recurrent], delay: int, batch_size: int) -> None:
        """Keeps the node's states. It skips the `delay` frames before the clip's first."""
        graph, frames = self._graph, node.input.shape[1] or 0
        if delay:
            # Delayed by a state that starts as False, this mask is False for `delay` frames.
            ones = Tensor((batch_size, frames), "bool")
            constant = ops.Constant(value=np.ones((batch_size, frames), bool))
            graph.add_node(constant, [], [ones], f"{node.name}/frames")
            node.inputs.append(self.read(node, ones, delay, frames))
            node.op = node.op.replace(is_masked=True)
        for last in node.outputs[2:]:
            node.inputs.append(Tensor(last.shape))
            graph.inputs.append(node.inputs[-1])
            if last.quant:  # The model itself reads this state, and goes on doing so in 8 bits.
                narrow = graph.insert_after(last, ops.Requantize(), f"{node.name}/state")
                narrow.quant, last.quant = last.quant, None
            graph.outputs.append(last)

    def read(self, node: Node, x: Tensor, past: int, keep: int | None) -> Tensor:
        """Returns `past` old frames of `x` followed by its new ones, cut to the first `keep`.

        A negative `past` drops that many of the new frames from the front.
        """
        if past > 0 and (x, past) not in self._joined:
            self._joined[x, past] = self._join(x, past, node.name)
        y, start = (self._joined[x, past], 0) if past > 0 else (x, -past)
        return self._frames(y, start, keep and start + keep, f"{node.name}/frames")

    def _join(self, x: Tensor, past: int, name: str) -> Tensor:
        """Adds a state for `past` frames of `x`, and returns those followed by the new ones."""
        graph, shape = self._graph, (x.shape[0], past, *x.shape[2:])
        # A sequence's state has the layout that its convolutions will get, which saves reshapes.
        is_sequence = x.rank == 3
        state = Tensor((shape[0], 1, *shape[1:]) if is_sequence else shape, x.dtype, quant=x.quant)
        old = self._reshaped(state, shape, f"{name}/state") if is_sequence else state
        joined = _quantized_like(x, graph.add(ops.Concat(axis=1), [old, x], f"{name}/history"))
        new = self._frames(joined, x.shape[1] or 0, None, f"{name}/next")
        graph.inputs.append(state)
        graph.outputs.append(
            self._reshaped(new, state.shape, f"{name}/state") if is_sequence else new
        )
        return joined

    def _frames(self, x: Tensor, start: int, stop: int | None, name: str) -> Tensor:
        cut = ops.Slice.along(x.rank, 1, start, stop).resolved(x.shape)
        return _quantized_like(x, self._graph.add(cut, [x], name)) if cut.mixed_axes(x.rank) else x

    def _reshaped(self, x: Tensor, shape: ops.Shape, name: str) -> Tensor:
        op = ops.Reshape(shape=(0, *(size or -1 for size in shape[1:])))
        return _quantized_like(x, self._graph.add(op, [x], name))
