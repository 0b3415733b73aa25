"""The flat graph: nodes of primitive ops, linked by tensors."""

import collections
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.interface import Interface, UniqueNames
from lingvo_lite.tflite.builtins import BUILTINS, Builtin, Scaling
from lingvo_lite.tflite.quant_params import QuantParams


@dataclasses.dataclass(eq=False)
class Tensor:
    shape: ops.Shape
    dtype: str = "float32"
    producer: Any = dataclasses.field(default=None, repr=False)
    """A Node, or None for an input of the graph."""
    readers: "list[Node]" = dataclasses.field(default_factory=list, repr=False)
    quant: QuantParams | None = None
    """Set where an integer file holds this tensor."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def op(self) -> Any:
        return self.producer.op if self.producer else None


class Source(NamedTuple):
    """The layer whose weights a node holds, and those by role, such as "w", "b" or "gamma"."""

    layer: Any
    weights: dict[str, Any]
    is_inference_only: bool = False


@dataclasses.dataclass(eq=False)
class Node:
    op: Any
    inputs: list[Tensor]
    outputs: list[Tensor]
    name: str
    """Unique: the layer's name, or `<layer>/<step>` for a side step of a layer."""
    within: tuple[str, ...] = ()
    """The names of its layer and of the models and blocks around that."""
    source: Source | None = None
    exemption: Literal["float", "unrounded"] | None = None
    """Whether it must stay in float, or may where no integer op reads its result."""
    weight_scales: np.ndarray | None = None
    """Set once the kernel is stored as integers: one scale, or one for each output channel."""

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def rule(self) -> Builtin | None:
        """What the op demands of its grids, or None if it is no single op with integers."""
        return None if self.exemption == "float" else BUILTINS.get(self.op.builtin)

    @property
    def shared_inputs(self) -> list[Tensor]:
        """The inputs that must be on the grid of the output."""
        if not self.rule or self.rule.scaling is not Scaling.SAME or not self.output.is_float:
            return []
        data = self.inputs[:1] if isinstance(self.op, ops.Mask) else self.inputs
        return [tensor for tensor in data if tensor.is_float]

    @property
    def interpolates(self) -> bool:
        return bool(self.rule and self.rule.interpolates)

    def channel_sources(self) -> Any:
        is_plain = len(self.outputs) == 1 and self.output.is_float
        return self.op.channel_sources(*(t.shape for t in self.inputs)) if is_plain else None


class Graph:
    """Holds whatever its outputs depend on, so a node that nothing reads is gone."""

    def __init__(self, name: str, inputs: list[Tensor], input_interface: Interface) -> None:
        self.name = name
        self.inputs, self.input_interface = inputs, input_interface
        self.outputs: list[Tensor] = []
        self.output_interface = Interface(None)
        self.for_training = False
        """Whether it keeps dropout and batch norm, and weights that are not yet rounded."""
        self.is_quantized = False
        """Whether some layer is trained with rounding."""
        self.scope: tuple[str, ...] = ()
        self.is_inference_only = False
        """Whether the call that is being added was made with `training=False`."""
        self._names = UniqueNames()
        for input_name in input_interface.names:
            self._names.claim(input_name)

    def nodes(self) -> list[Node]:
        """Returns the nodes in an order in which they can run, and renews each tensor's readers."""
        order: dict[Node, None] = {}
        stack = [(t.producer, False) for t in reversed(self.outputs) if t.producer]
        while stack:
            node, is_ready = stack.pop()
            if is_ready:
                order[node] = None
            elif node not in order:
                stack.append((node, True))
                stack.extend((t.producer, False) for t in reversed(node.inputs) if t.producer)
        for tensor in (*self.inputs, *(t for node in order for t in node.outputs)):
            tensor.readers = []
        for node in order:
            for tensor in node.inputs:
                tensor.readers.append(node)
        return list(order)

    def copy(self) -> tuple["Graph", dict[Tensor, Tensor]]:
        """Returns a graph that can be rewritten on its own, and its twin of each tensor."""
        nodes, twin = self.nodes(), copy.copy(self)
        twins = {t: dataclasses.replace(t, readers=[]) for t in self.tensors()}
        for node in nodes:
            inputs, outputs = ([twins[t] for t in side] for side in (node.inputs, node.outputs))
            producer = dataclasses.replace(node, inputs=inputs, outputs=outputs)
            for tensor in outputs:
                tensor.producer = producer
        twin.inputs = [twins[tensor] for tensor in self.inputs]
        twin.outputs = [twins[tensor] for tensor in self.outputs]
        twin._names = copy.deepcopy(self._names)
        twin.nodes()
        return twin, twins

    def tensors(self) -> list[Tensor]:
        return [*self.inputs, *(tensor for node in self.nodes() for tensor in node.outputs)]

    def each(self, kind: Any = ops.Op) -> Iterator[Node]:
        """Yields the nodes of one kind, skipping those that are removed along the way."""
        for node in self.nodes():
            if isinstance(node.op, kind) and self._is_needed(node):
                yield node

    def add_node(self, op: Any, inputs: Sequence[Tensor], outputs: list[Tensor], name: str) -> Node:
        node = Node(op, list(inputs), outputs, self._names.claim(name), self.scope)
        for tensor in inputs:
            tensor.readers.append(node)
        for tensor in outputs:
            tensor.producer = node
        return node

    def add(self, op: ops.Op, inputs: Sequence[Tensor], name: str) -> Tensor:
        """Appends an op with one output, and returns that."""
        output = Tensor(op.output_shape(*(t.shape for t in inputs)), op.dtype or inputs[0].dtype)
        return self.add_node(op, inputs, [output], name).output

    def update(self, node: Node, op: ops.Op, inputs: Sequence[Tensor] | None = None) -> None:
        """Gives `node` another op, and other inputs. It keeps its name and its output."""
        old, node.op = node.inputs, op
        node.inputs = list(old if inputs is None else inputs)
        for tensor in node.inputs:
            tensor.readers.append(node)
        self._release(node, old)
        node.output.shape = op.output_shape(*(t.shape for t in node.inputs))

    def replace(self, old: Tensor, new: Tensor) -> None:
        """Lets everything that reads `old` read `new`."""
        for reader in old.readers:
            reader.inputs[reader.inputs.index(old)] = new
        new.readers += old.readers
        old.readers = []
        new.quant = new.quant or old.quant
        self.outputs = [new if tensor is old else tensor for tensor in self.outputs]
        if old.producer and not self._is_needed(old.producer):
            self._release(old.producer, old.producer.inputs)

    def insert_after(self, tensor: Tensor, op: ops.Op, name: str) -> Tensor:
        """Lets everything that reads `tensor` read what `op` makes of it, and returns that."""
        readers, tensor.readers = tensor.readers, []
        result = self.add(op, [tensor], name)
        result.readers = readers
        for reader in readers:
            reader.inputs[reader.inputs.index(tensor)] = result
        self.outputs = [result if output is tensor else output for output in self.outputs]
        return result

    def is_private(self, tensor: Tensor) -> bool:
        """Whether `tensor` may change or vanish as long as its one reader makes up for it."""
        return len(tensor.readers) == 1 and not self.is_pinned(tensor)

    def is_pinned(self, tensor: Tensor) -> bool:
        """Whether the user sees `tensor`, or the model was trained to round it."""
        return tensor.producer is None or tensor.quant is not None or tensor in self.outputs

    def is_trained(self, node: Node) -> bool:
        """Whether the model was trained to round the result of `node`."""
        return node.output.quant is not None

    def run(
        self, inputs: Sequence[Any], step: Callable[[Node, list[Any]], Any] | None = None
    ) -> list[tf.Tensor]:
        """Returns the outputs. `step` computes one node, in place of calling its op."""
        nodes = self.nodes()
        values = dict(zip(self.inputs, map(tf.convert_to_tensor, inputs), strict=True))
        unread = collections.Counter([*self.outputs, *(t for node in nodes for t in node.inputs)])
        for node in nodes:
            arguments = [values[tensor] for tensor in node.inputs]
            result = step(node, arguments) if step else node.op(*arguments)
            values.update(zip(node.outputs, tf.nest.flatten(result), strict=True))
            for tensor in node.inputs:
                unread[tensor] -= 1
                if not unread[tensor]:
                    del values[tensor]
        return [values[tensor] for tensor in self.outputs]

    def values(
        self, inputs: Sequence[Any], step: Callable[[Node, list[Any]], Any] | None = None
    ) -> dict[Tensor, Any]:
        """Like `run`, but returns the value of every tensor."""
        found = dict(zip(self.inputs, inputs, strict=True))

        def noting(node: Node, arguments: list[Any]) -> Any:
            result = step(node, arguments) if step else node.op(*arguments)
            found.update(zip(node.outputs, tf.nest.flatten(result), strict=True))
            return result

        self.run(inputs, noting)
        return found

    def _is_needed(self, node: Node) -> bool:
        return any(tensor.readers or tensor in self.outputs for tensor in node.outputs)

    def _release(self, node: Node, inputs: Sequence[Tensor]) -> None:
        pending = [(node, tensor) for tensor in inputs]
        while pending:
            reader, tensor = pending.pop()
            tensor.readers.remove(reader)
            if tensor.producer and not self._is_needed(tensor.producer):
                pending.extend((tensor.producer, source) for source in tensor.producer.inputs)
