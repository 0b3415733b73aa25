"""Lowerings of the `keras.ops` calls that apply the weights of a user's own layer.

For inference, such a weight is a plain array. For training, it is a Constant whose `source` names
the variable.
"""

import collections
import re

import keras
import numpy as np

from lingvo_lite import ops
from lingvo_lite.common import nests
from lingvo_lite.compiler.tracing.lowering.emitter import Emitter, NoLowering, array, entry, require
from lingvo_lite.compiler.tracing.lowering.keras_ops import LOWERINGS
from lingvo_lite.compiler.tracing.traced_graph import TracedGraph
from lingvo_lite.ir.graph import Node, Tensor
from lingvo_lite.ir.origin import Source
from lingvo_lite.ops.opaque import Opaque

KERNEL_OPS = ("Conv", "ConvTranspose", "DepthwiseConv", "Dot", "Einsum", "Matmul", "SeparableConv")
_OWN = "own"
"""The role of the weight behind a Constant. A kernel that is made of one keeps this role too."""


def weight_tensor(graph: TracedGraph, layer: keras.layers.Layer, weight: keras.Variable) -> Tensor:
    source = Source(layer, {_OWN: weight})
    op = ops.Constant(value=array(weight))
    return Emitter(graph, layer.name).trained(op, source, part=weight.name)


def weight_behind(node: Node | None) -> keras.Variable | None:
    return node.source.weights.get(_OWN) if node and node.source else None


def is_constant(x: Tensor) -> bool:
    """Whether `x` is a constant, or is computed in float from constants alone."""
    node = x.made_by(Opaque)
    if node and node.stays_float:
        return all(map(is_constant, node.inputs))
    return isinstance(x.op, ops.Constant) and x.is_float and not x.quant


def folded(graph: TracedGraph, op: Opaque, inputs: list[Tensor]) -> object:
    """Appends the results of a call on constants, as constants."""
    args, kwargs = op.bind([x.op.value for x in inputs if isinstance(x.op, ops.Constant)])
    result = op.operation(*args, **kwargs)
    values = [keras.ops.convert_to_numpy(value) for _, value in nests.leaves(result)]
    require(all(value.dtype == np.float32 for value in values))
    return nests.fill(result, map(Emitter(graph, op.operation.name).constant, values))


def _kernel(kernel: object) -> tuple[np.ndarray, Source | None]:
    if not isinstance(kernel, Tensor):
        require(not hasattr(kernel, "assign"))
        return array(kernel), None
    node, weight = kernel.made_by(ops.Constant), weight_behind(kernel.producer)
    if not node or not node.source or weight is None:
        raise NoLowering
    return node.op.value, node.source._replace(weights={"w": weight, _OWN: weight})


def _linear(emit: Emitter, op: ops.Linear, source: Source | None, x: Tensor) -> Tensor:
    return emit.trained(op, source, x) if source else emit(op, x)


@entry(LOWERINGS, "Dot", "Matmul")
def _matmul(emit: Emitter, call: keras.Operation, x: Tensor, w: object) -> Tensor:
    kernel, source = _kernel(w)
    require(isinstance(x, Tensor) and x.rank > 1 and kernel.ndim == 2)
    op = ops.Dense(kernel=kernel, bias=np.zeros(kernel.shape[1], np.float32))
    return _linear(emit, op, source, x)


@entry(LOWERINGS, "Einsum")
def _einsum(emit: Emitter, call: keras.Operation, x: Tensor, w: object) -> Tensor:
    subscripts = call.subscripts.replace(" ", "")
    match = re.fullmatch(r"([\w.]+)(\w),\2(\w)->\1\3", subscripts)
    letters = "".join(match.groups()).replace(".", "") if match else ""
    require(letters and len(set(letters)) == len(letters))
    return _matmul(emit, call, x, w)


@entry(LOWERINGS, "Conv", "DepthwiseConv")
def _conv(emit: Emitter, call: keras.Operation, x: Tensor, w: object) -> Tensor:
    kernel, source = _kernel(w)
    require(isinstance(x, Tensor) and x.rank in (3, 4) and x.shape[-1])
    require(call.data_format == "channels_last")
    size = kernel.shape[:-2]
    if type(call).__name__ == "DepthwiseConv":
        kernel = kernel.reshape(*size, 1, -1)
    strides, dilation = (
        np.broadcast_to(value, len(size)).tolist() for value in (call.strides, call.dilation_rate)
    )
    op = ops.Conv(
        kernel=kernel,
        bias=np.zeros(kernel.shape[-1], np.float32),
        window=ops.Window.of(size, strides, dilation, call.padding),
        groups=x.shape[-1] // kernel.shape[-2],
    )
    return _linear(emit, op, source, x)


def join_biases(graph: TracedGraph) -> None:
    """Makes a weight that is added to a kernel's result its bias, as the file will hold it."""
    calls = collections.defaultdict(list)
    for node in graph.each(ops.Linear):
        if (weight := weight_behind(node)) is not None:
            calls[id(weight)].append((node, _bias_after(graph, node)))
    for pairs in calls.values():
        # The calls of a shared layer become calls of one layer, so they must agree.
        if len({id(weight_behind(bias)) for _, bias in pairs}) > 1:
            continue
        for node, bias in pairs:
            if bias and node.source:
                node.op = node.op.replace(bias=bias.op.value)
                node.source.weights["b"] = weight_behind(bias)
                graph.replace(node.output.readers[0].output, node.output)


def _bias_after(graph: TracedGraph, node: Node[ops.Linear]) -> Node[ops.Constant] | None:
    add = node.output.readers[0].as_a(ops.Binary) if graph.is_private(node.output) else None
    if not add or add.op.kind != "ADD":
        return None
    other = next(x for x in add.inputs if x is not node.output)
    fits = other.shape == (node.op.channels,) and graph.is_private(other)
    is_weight = weight_behind(other.producer) is not None
    return other.made_by(ops.Constant) if fits and is_weight else None
