"""The last changes before a graph is written. No rewrite may follow them."""

import numpy as np

from lingvo_lite import ops
from lingvo_lite.compiler.expansion import Expansion
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ir.origin import Origin


def separate_outputs(graph: Graph) -> None:
    """Copies each output that is also an input, a constant or an earlier output.

    A tensor has one name, and a runtime gives a constant no memory that a caller could read.
    """
    taken, outputs = set(graph.inputs), []
    for tensor in graph.outputs:
        outputs.append(tensor)
        if tensor in taken or tensor.value is not None:
            copy = ops.Reshape(shape=(0,) * tensor.rank)
            outputs[-1] = graph.add_node(copy, [tensor], [tensor.blank()], Origin("output")).output
        taken.add(tensor)
    graph.set_outputs(outputs)


def read_bytes_directly(graph: Graph, for_micro: bool) -> None:
    """Replaces the cast of a byte input to float, and its way back to int8, by one QUANTIZE."""
    for source in graph.inputs:
        casts = list(source.readers)
        # The input gets a scale of 1, which would change what any other op does with it.
        if source.dtype not in ops.BYTES or not all(cast.as_a(ops.Cast) for cast in casts):
            continue
        readers = [reader for cast in casts for reader in cast.output.readers]
        quantizers = [
            node
            for node in readers
            if node.as_a(ops.Requantize) and node.output.quant and node.output.quant.bits == 8
        ]
        for node in quantizers:
            graph.set_inputs(node, [source])
        for cast in casts if quantizers or for_micro else []:
            cast.op = ops.Requantize()  # Micro can dequantize bytes, but cannot cast them.


def compute_open_sizes(graph: Graph) -> None:
    """Gives a second input, its output's shape, to each op that cannot take that as a constant."""
    for node in graph.each(ops.Reshape, ops.Deconv, ops.Upsample):
        if len(node.inputs) == 1 and (sizes := _sizes(Expansion(graph, node), node)):
            graph.set_inputs(node, [node.input, sizes])


def _sizes(parts: Expansion, node: Node) -> Tensor | None:
    op, x, shape = node.op, node.input, node.output.shape
    if isinstance(op, ops.Reshape) and shape.count(None) > 1:
        is_copied = [
            known is None and not size for known, size in zip(shape, op.shape, strict=True)
        ]
        constants = [known or size for known, size in zip(shape, op.shape, strict=True)]
        return parts.sizes(x, np.arange(len(shape)) * is_copied, is_copied, constants)
    if isinstance(op, ops.Upsample) and None in shape[1:3]:
        return parts.sizes(x, [1, 2], op.factors, 0)
    if isinstance(op, ops.Deconv) and None in shape:
        # Each size is the input's times the stride, plus what a VALID kernel overhangs.
        overhang = [size or 0 for size in op.output_shape((0, 0, 0, 0))]
        return parts.sizes(x, range(4), [1, *op.strides, 0], overhang)
    return None
