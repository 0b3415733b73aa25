"""Rounds a graph's weights to the values that its file stores."""

import numpy as np

from lingvo_lite import ops
from lingvo_lite.compiler.calibrate.ranges import Calibrated
from lingvo_lite.compiler.legalize.micro import breaks_a_port
from lingvo_lite.compiler.to_builtins.selection import FEWEST_HALVED
from lingvo_lite.ir.graph import Graph, Node
from lingvo_lite.ops import fake_quant
from lingvo_lite.tflite.builtin_graph import BuiltinOp

# The runtimes drop a result whose rescaling factor is below this.
_SMALLEST_RESCALE = 2.0**-31
# A smaller kernel is not worth the time that quantizing its input takes on every run.
_FEWEST_DYNAMIC = 1024


def choose_scales(node: Node[ops.Linear], input_scale: float, for_micro: bool) -> np.ndarray:
    """Returns the scale of each output channel's weights, or one scale for all of them."""
    op, bits = node.op, _bits(node)
    scales = np.asarray(fake_quant.weight_scales(op.kernel, op.bias, input_scale, bits))
    if for_micro and isinstance(op, ops.Dense) and breaks_a_port(node):
        return scales.max(keepdims=True)
    if op.kernel.size > op.channels:
        return scales
    # With one weight a channel, a scale for each would outweigh the weights. Use a single one
    # where that loses nothing.
    steps = op.kernel / scales.max()
    is_exact = np.allclose(steps, np.round(steps), 1e-5, 0) and np.isclose(abs(steps).max(), 127)
    return scales.max(keepdims=True) if is_exact else scales


def round_to_integers(
    node: Node[ops.Linear], scales: np.ndarray, input_scale: float, for_micro: bool
) -> None:
    """Rounds the kernel and the bias of a node that runs on integers."""
    output_scale = node.output.quant.scale if node.output.quant else 0
    scales = np.maximum(scales, np.float32(_SMALLEST_RESCALE * output_scale / input_scale))
    stored_bits = 8 if for_micro and breaks_a_port(node) else _bits(node)
    node.op = node.op.replace(
        kernel=_rounded(node.op.kernel, scales),
        bias=_rounded(node.op.bias, scales * np.float32(input_scale)),
        weight_bits=stored_bits,
    )
    node.weight_scales = scales


def is_worth_dynamic(node: Node) -> bool:
    op = node.op
    return isinstance(op, ops.Conv | ops.Deconv | ops.Dense) and op.kernel.size >= _FEWEST_DYNAMIC


def round_kernel_for_dynamic(node: Node) -> None:
    """Rounds the kernel of a node that runs on floats to int8, if it has a large one."""
    if isinstance(op := node.op, ops.Linear) and is_worth_dynamic(node):
        node.weight_scales = np.asarray(fake_quant.weight_scales(op.kernel, None, None, 8))
        node.op = op.replace(kernel=_rounded(op.kernel, node.weight_scales), weight_bits=8)


def round_for_dynamic(graph: Graph) -> None:
    """Rounds large kernels and lookup tables to int8. Activations stay in float."""
    for node in _with_subgraphs(graph):
        round_kernel_for_dynamic(node)
    for lookup in graph.each(BuiltinOp):
        table = lookup.input.made_by(ops.Constant) if lookup.op.name == "GATHER" else None
        if (
            table
            and lookup.rule
            and table.output.is_float
            and table.op.value.size >= _FEWEST_DYNAMIC
        ):
            lookup.output.quant = Calibrated.covering(table.op.value.min(), table.op.value.max())


def round_to_float16(graph: Graph) -> None:
    """Rounds every large array that fits the range of float16."""
    for node in _with_subgraphs(graph):
        node.op = node.op.replace(
            **{
                name: value.astype(np.float16).astype(np.float32)
                for name, value in vars(node.op).items()
                if isinstance(value, np.ndarray)
                and value.dtype == np.float32
                and value.size >= FEWEST_HALVED
                and np.abs(value).max() <= np.finfo(np.float16).max
            }
        )


def _bits(node: Node[ops.Linear]) -> int:
    """Only convolutions on int8 activations have kernels for int4 weights."""
    quant = node.output.quant
    return node.op.weight_bits if isinstance(node.op, ops.Conv) and quant and quant.bits == 8 else 8


def _rounded(values: np.ndarray, step: np.ndarray) -> np.ndarray:
    return np.asarray(fake_quant.round_to_step(values, step), np.float32)


def _with_subgraphs(graph: Graph) -> list[Node]:
    """Returns the nodes that need not stay in float, those inside loops too.

    The loops' graphs are replaced by copies.
    """
    nodes = [node for node in graph.nodes() if node.exemption != "float"]
    for node in [loop for other in nodes if (loop := other.as_a(BuiltinOp))]:
        copies = {field: subgraph.copy()[0] for field, subgraph in node.op.subgraphs.items()}
        node.op = node.op.replace(subgraphs=copies)
        nodes += [inner for subgraph in copies.values() for inner in _with_subgraphs(subgraph)]
    return nodes
