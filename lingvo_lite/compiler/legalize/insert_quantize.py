"""Turns a graph with quantization parameters into the graph of its integer file.

Afterwards a tensor has parameters exactly if the file stores it as integers, the type changes only
in `Requantize` nodes, and weights have the values that the file holds.
"""

import dataclasses
import math

import numpy as np

from lingvo_lite import ops
from lingvo_lite.compiler.calibrate.ranges import Calibrated, extremes
from lingvo_lite.compiler.expansion import Expansion
from lingvo_lite.compiler.legalize import round_weights
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.tflite.rules import Scaling

# The runtimes rescale a result by a factor below 256. Half of that leaves room for rounding.
_LARGEST_RESCALE = 128.0


def runs_in_integers(node: Node, target: str) -> bool:
    """Whether `target` has an integer kernel for `node`, and its tensors have the scales for it."""
    rule, results = node.rule, _floats(node.outputs)
    computed = [x for x in _floats(node.inputs) if not isinstance(x.op, ops.Constant)]
    if not rule or not _floats(node.inputs) or (rule.weights and not node.as_a(ops.Linear)):
        return False
    needed = results if rule.scaling is Scaling.SAME else results + computed
    params = [tensor.quant for tensor in needed if tensor.quant]
    if not params or len(params) < len(needed) or not rule.runs(params[0].dtype.name, target):
        return False
    return rule.scaling is not Scaling.BELOW_ONE or all(quant.scale < 1 for quant in params)


def _floats(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.is_float]


@dataclasses.dataclass
class IntegerConversion:
    """Walks the nodes in order, and gives each its inputs in the form that it needs.

    Attributes:
        graph: It is changed in place.
        integer_nodes: The nodes that run on integers.
        float_inputs: How many of the first inputs are floats, even if they have parameters.
        float_outputs: The same for the outputs.
        for_micro: Whether weights must suit every port of TFLite Micro.
    """

    graph: Graph
    integer_nodes: set[Node]
    float_inputs: int
    float_outputs: int
    for_micro: bool

    def run(self) -> None:
        graph, nodes = self.graph, self.graph.nodes()
        self._wanted = {tensor: tensor.quant for tensor in graph.tensors()}
        # For each tensor, the stored tensors that hold its values. The others come from the first.
        self._forms = {tensor: [tensor] for tensor in self._wanted}
        for tensor in graph.inputs[: self.float_inputs]:
            tensor.quant = None
        for node in nodes:
            if isinstance(node.op, ops.Requantize):
                self._forms[node.output] = [self._read_for(node, self._wanted[node.output])]
            elif node in self.integer_nodes:
                self._make_integer(node)
            else:
                node.inputs = [self._read_float(node, tensor) for tensor in node.inputs]
                for tensor in _floats(node.outputs):
                    tensor.quant = None
        for position, tensor in enumerate(graph.outputs):
            owner = tensor.producer or Node(ops.Requantize(), [], [], "input")
            quant = None if position < self.float_outputs else self._wanted[tensor]
            graph.outputs[position] = (
                self._read(owner, tensor, quant) if quant else self._read_float(owner, tensor)
            )
        graph.nodes()

    def _read_for(self, node: Node, quant: QuantParams | None) -> Tensor:
        return self._read(node, node.input, quant) if quant else self._read_float(node, node.input)

    def _make_integer(self, node: Node) -> None:
        rule, results = node.rule, _floats(node.outputs)
        if rule is None:
            raise TypeError(f"{node.name!r} has no integer kernel.")
        quant = results[0].quant if results else None
        bits = quant.bits if quant else None
        quant = (bits and rule.fixed_quant(bits)) or quant
        shared = quant if rule.scaling is Scaling.SAME else None
        node.inputs = [
            self._read(node, x, shared or self._own_params(x, bits)) if x.is_float else x
            for x in node.inputs
        ]
        for tensor in results:
            tensor.quant = quant
        scales = [x.quant.scale for x in node.inputs if x.quant]
        if quant and (linear := node.as_a(ops.Linear)):
            weight_scales = round_weights.choose_scales(linear, scales[0], self.for_micro)
            _widen(quant, scales[0] * float(weight_scales.max()), node.op)
            round_weights.round_to_integers(linear, weight_scales, scales[0], self.for_micro)
        elif quant and rule.scaling is Scaling.FREE:
            multiplies = node.op.builtin in ("MUL", "BATCH_MATMUL")
            _widen(quant, math.prod(scales) if multiplies else max(scales), node.op)

    def _own_params(self, tensor: Tensor, bits: int | None) -> QuantParams:
        """Returns the parameters of an op's input, at the op's number of bits."""
        quant = self._wanted[tensor]
        if quant and bits in (None, quant.bits):
            return quant
        if isinstance(tensor.op, ops.Constant):
            return QuantParams.covering(*extremes(tensor.op.value, "constant"), bits or 8)
        low, high = quant.limits if quant else (0, 0)
        return QuantParams.covering(low, high, bits or 8)

    def _read_float(self, reader: Node, tensor: Tensor) -> Tensor:
        """Returns `tensor` in float. If the model itself rounds it, the file does so too."""
        quant = self._wanted[tensor]
        if not tensor.is_float:
            return tensor
        if quant and not isinstance(quant, Calibrated) and not self._forms[tensor][0].quant:
            self._forms[tensor] = [self._read(reader, tensor, quant)]
        return self._read(reader, tensor, None)

    def _read(self, reader: Node, tensor: Tensor, quant: QuantParams | None) -> Tensor:
        """Returns a tensor that holds the values of `tensor` with `quant`, or else in float."""
        forms = self._forms[tensor]
        for form in forms:
            if form.quant is quant or (form.quant and quant and form.quant.matches(quant)):
                return form
        source, parts = forms[0], Expansion(self.graph, tensor.producer or reader)
        if isinstance(source.op, ops.Constant):
            value = source.op.value
            form = parts.constant(quant.dequantize(quant.quantize(value)) if quant else value)
            form.quant = quant
        else:
            form = parts.add(ops.Requantize(), source, quant=quant)
        forms.append(form)
        return form


def _widen(output: QuantParams, step: float, op: ops.Op) -> None:
    """Widens a range that is far finer than `step`, in which the op computes its result.

    That happens behind a nearly dead ReLU, and the runtimes refuse such a large rescaling.
    """
    options = getattr(op, "options", None)
    if getattr(op, "activation", "") == "RELU6" or getattr(options, "fusedActivationFunction", 0):
        step = max(step, _LARGEST_RESCALE * 6 / 2**30)  # The limit of ReLU6 must fit int32.
    output.scale = max(output.scale, float(np.float32(step / _LARGEST_RESCALE)))
