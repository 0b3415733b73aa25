"""Makes every change of type a node of its own.

Afterwards a tensor has quantization parameters exactly if the file stores it as integers.
"""

from collections.abc import Callable

from lingvo_lite import ops
from lingvo_lite.compiler.evaluate.statistics import extremes
from lingvo_lite.compiler.expansion import Expansion
from lingvo_lite.compiler.integer_rules import rule_of
from lingvo_lite.compiler.recipe import Recipe
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ir.origin import Origin
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.tflite.rules import Builtin, Scaling

_INPUT = Node(ops.Requantize(), [], [], Origin("input"))
"""Stands in for the layer of an input that is also an output."""


def insert_quantize(graph: Graph, is_integer: Callable[[Node], bool], recipe: Recipe) -> None:
    """A stream's states stay integers with `float_io` too."""
    states = graph.states if recipe.bits else 0
    has_float_ports = recipe.float_io or not recipe.bits
    float_inputs, float_outputs = (
        len(ports) - states if has_float_ports else 0 for ports in (graph.inputs, graph.outputs)
    )
    rules = {node: rule_of(node) for node in graph.nodes() if is_integer(node)}
    forms = _Forms(graph)
    for tensor in graph.inputs[:float_inputs]:
        tensor.quant = None
    rewired: dict[Node, list[Tensor]] = {}
    for node in graph.nodes():
        if isinstance(node.op, ops.Requantize):
            forms.bypass(node)
        elif rule := rules.get(node):
            rewired[node] = forms.for_integer_op(node, rule)
        else:
            rewired[node] = [forms.read(node, tensor, None) for tensor in node.inputs]
            for tensor in node.outputs:
                tensor.quant = None if tensor.is_float else tensor.quant
    outputs = [
        forms.read(y.producer or _INPUT, y, None if position < float_outputs else forms.wanted[y])
        for position, y in enumerate(graph.outputs)
    ]
    graph.rewire(rewired, outputs)


class _Forms:
    """For each tensor, the stored tensors that hold its values. The others come from the first."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.wanted = {tensor: tensor.quant for tensor in graph.tensors()}
        self._forms = {tensor: [tensor] for tensor in self.wanted}

    def bypass(self, node: Node) -> None:
        self._forms[node.output] = [self.read(node, node.input, self.wanted[node.output])]

    def for_integer_op(self, node: Node, rule: Builtin) -> list[Tensor]:
        """Gives the node's results the parameters that it demands, and returns its inputs."""
        results = [tensor for tensor in node.outputs if tensor.is_float]
        quant = results[0].quant if results else None
        bits = quant.bits if quant else None
        quant = (bits and rule.fixed_quant(bits)) or quant
        shared = quant if rule.scaling is Scaling.SAME else None
        for tensor in results:
            tensor.quant = quant
        return [
            self.read(node, x, shared or self._own_params(x, bits)) if x.is_float else x
            for x in node.inputs
        ]

    def read(self, reader: Node, tensor: Tensor, quant: QuantParams | None) -> Tensor:
        """Returns a tensor that holds the values of `tensor` with `quant`, or else in float."""
        if not tensor.is_float:
            return tensor
        trained, forms = self.wanted[tensor], self._forms[tensor]
        if not quant and trained and not trained.is_calibrated and not forms[0].quant:
            # The model itself rounds this tensor, so the file does so too.
            forms[:] = [self.read(reader, tensor, trained)]
        if found := next((form for form in forms if form.quant == quant), None):
            return found
        source, parts = forms[0], Expansion(self._graph, tensor.producer or reader)
        if (value := source.value) is None:
            forms.append(parts.add(ops.Requantize(), source, quant=quant))
        else:
            forms.append(parts.constant(source.quant.rounded(value) if source.quant else value))
            forms[-1].quant = quant
        return forms[-1]

    def _own_params(self, tensor: Tensor, bits: int | None) -> QuantParams:
        """Returns the parameters of an op's input, at the op's number of bits."""
        quant = self.wanted[tensor]
        if quant and bits in (None, quant.bits):
            return quant
        if tensor.value is not None:
            return QuantParams.covering(*extremes(tensor.value, "constant"), bits or 8)
        low, high = quant.limits if quant else (0, 0)
        return QuantParams.covering(low, high, bits or 8)
