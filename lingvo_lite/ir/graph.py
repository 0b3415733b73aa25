"""The flat graph: nodes of primitive ops, linked by tensors."""

import collections
import copy
import dataclasses
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Literal, NamedTuple, TypeGuard, overload

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import TypeVar

from lingvo_lite import ops
from lingvo_lite.common.names import UniqueNames
from lingvo_lite.common.nests import Interface
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.ops.fake_quant import Value
from lingvo_lite.tflite.builtins import BUILTINS, Builtin, Scaling

OpT_co = TypeVar("OpT_co", bound=ops.Op, default=ops.Op, covariant=True)
OpT = TypeVar("OpT", bound=ops.Op)
OtherOpT = TypeVar("OtherOpT", bound=ops.Op)

Compute = Callable[["Node", list[tf.Tensor]], tf.Tensor | Sequence[tf.Tensor]]
"""Takes a node and the values of its inputs, and returns the value of each of its outputs."""


@dataclasses.dataclass(eq=False)
class Tensor:
    shape: ops.Shape
    dtype: str = "float32"
    producer: "Node | None" = dataclasses.field(default=None, repr=False)
    """The node that computes this tensor, or None for an input of the graph."""
    readers: "list[Node]" = dataclasses.field(default_factory=list, repr=False)
    quant: QuantParams | None = None
    """The scale and zero point, if the file stores this tensor as integers."""
    is_kept: bool = False
    """Whether no rewrite may fold it away, since the ops around it must be rounded separately."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def op(self) -> ops.Op | None:
        return self.producer.op if self.producer else None

    def made_by(self, kind: type[OpT]) -> "Node[OpT] | None":
        """Returns the node that computes this tensor, if its op is of the class `kind`."""
        return self.producer.as_a(kind) if self.producer else None


class Source(NamedTuple):
    """The Keras layer that a node's weights were copied from."""

    layer: keras.layers.Layer
    weights: dict[str, keras.Variable | None]
    """The layer's variables by role, such as "w", "b" or "gamma". An absent one is None."""
    is_inference_only: bool = False
    """Whether the layer was called with `training=False`."""


@dataclasses.dataclass(eq=False)
class Node(Generic[OpT_co]):
    """One use of an op. A `Node[ops.Conv]` holds a convolution, and a plain `Node` any op."""

    op: OpT_co
    inputs: list[Tensor]
    outputs: list[Tensor]
    name: str
    """The layer's name, or `<layer>/<part>` for a further op of that layer. It is unique."""
    within: tuple[str, ...] = ()
    """The names of its layer and of the models and blocks around that."""
    source: Source | None = None
    exemption: Literal["float", "unrounded"] | None = None
    """With "float", the node is never quantized. With "unrounded", its result is quantized only
    if an integer op reads it."""
    integer_weights: tuple[np.ndarray, np.ndarray] | None = None
    """A kernel and a bias that calibration has rounded, for use if the node runs in integers."""
    weight_scales: np.ndarray | None = None
    """Set once the kernel is stored as integers: one scale, or one for each output channel."""

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def as_a(self, kind: type[OpT]) -> "Node[OpT] | None":
        """Returns this node if its op is of the class `kind`, and else None."""
        return self if _holds(self, kind) else None

    def absorb(self, other: "Node | None") -> None:
        """Notes that this node now does the work of `other`, and so stays in float if that must."""
        if other and other.exemption == "float":
            self.exemption = "float"

    @property
    def rule(self) -> Builtin | None:
        """The row of this op in the table of builtins, or None if it cannot run in integers."""
        if self.exemption == "float" or self.op.builtin is None:
            return None
        return BUILTINS.get(self.op.builtin)

    @property
    def shared_inputs(self) -> list[Tensor]:
        """The inputs that must have the same scale and zero point as the output."""
        if not self.rule or self.rule.scaling is not Scaling.SAME or not self.output.is_float:
            return []
        data = self.inputs[:1] if isinstance(self.op, ops.Mask | ops.BatchToFrames) else self.inputs
        return [tensor for tensor in data if tensor.is_float]

    @property
    def interpolates(self) -> bool:
        return bool(self.rule and self.rule.interpolates)

    def channel_sources(self) -> list[np.ndarray] | None:
        """Returns, for each input, the channel that each output channel reads there, or -1.

        None if the op mixes channels in any other way. Only float tensors with a batch axis count
        as having channels, so it is also None if the op passes on those of a vector.
        """
        if len(self.outputs) != 1 or not self.output.is_float or self.output.rank < 2:
            return None
        sources = self.op.channel_sources(*(tensor.shape for tensor in self.inputs))
        for tensor, channels in zip(self.inputs, sources or [], strict=False):
            if tensor.rank < 2 and (channels >= 0).any():
                return None
        return sources


def _holds(node: Node, kind: type[OpT]) -> TypeGuard[Node[OpT]]:
    return isinstance(node.op, kind)


class Graph:
    """The nodes that the outputs depend on. A node drops out as soon as nothing reads it."""

    def __init__(self, name: str, inputs: list[Tensor], input_interface: Interface) -> None:
        self.name = name
        self.inputs, self.input_interface = inputs, input_interface
        self.outputs: list[Tensor] = []
        self.output_interface = Interface(None)
        self.for_training = False
        """Whether it keeps dropout and batch norm, and weights that are not yet quantized."""
        self.is_streamed = False
        """Whether it is going to become a streaming step."""
        self.is_quantized = False
        """Whether some layer is trained with fake quantization."""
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
        """Returns a copy to rewrite on its own, and a map from each tensor to its copy."""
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

    @overload
    def each(self, kind: type[OpT], /) -> Iterator[Node[OpT]]: ...
    @overload
    def each(self, kind: type[OpT], other: type[OtherOpT], /) -> Iterator[Node[OpT | OtherOpT]]: ...
    @overload
    def each(self, *kinds: type[ops.Op] | types.UnionType) -> Iterator[Node]: ...

    def each(self, *kinds: type[ops.Op] | types.UnionType) -> Iterator[Node]:
        """Yields the nodes whose op is of one of `kinds`, or all nodes if none is given.

        The caller may change the graph meanwhile: a node that has dropped out is skipped.
        """
        for node in self.nodes():
            if isinstance(node.op, kinds or ops.Op) and self._is_needed(node):
                yield node

    def add_node(
        self, op: OpT, inputs: Sequence[Tensor], outputs: list[Tensor], name: str
    ) -> Node[OpT]:
        """Appends an op whose output tensors the caller has made."""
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
        new.is_kept |= old.is_kept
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
        """Whether `tensor` must keep its values: it is a port, quantized, or marked as kept."""
        is_port = tensor.producer is None or tensor in self.outputs
        return is_port or tensor.quant is not None or tensor.is_kept

    def is_trained(self, node: Node) -> bool:
        """Whether the model was trained with fake quantization on the result of `node`."""
        return node.output.quant is not None

    def run(self, inputs: Sequence[Value], compute: Compute | None = None) -> list[tf.Tensor]:
        """Returns the outputs. If `compute` is given, it is called for each node, not the op."""
        nodes = self.nodes()
        values = dict(zip(self.inputs, map(tf.convert_to_tensor, inputs), strict=True))
        unread = collections.Counter([*self.outputs, *(t for node in nodes for t in node.inputs)])
        for node in nodes:
            arguments = [values[tensor] for tensor in node.inputs]
            result = compute(node, arguments) if compute else node.op(*arguments)
            values.update(zip(node.outputs, tf.nest.flatten(result), strict=True))
            for tensor in node.inputs:
                unread[tensor] -= 1
                if not unread[tensor]:
                    del values[tensor]
        return [values[tensor] for tensor in self.outputs]

    def values(
        self, inputs: Sequence[Value], compute: Compute | None = None
    ) -> dict[Tensor, Value]:
        """Like `run`, but returns the value of every tensor."""
        found = dict(zip(self.inputs, inputs, strict=True))

        def record(node: Node, arguments: list[tf.Tensor]) -> tf.Tensor | Sequence[tf.Tensor]:
            result = compute(node, arguments) if compute else node.op(*arguments)
            found.update(zip(node.outputs, tf.nest.flatten(result), strict=True))
            return result

        self.run(inputs, record)
        return found

    def _is_needed(self, node: Node) -> bool:
        return any(tensor.readers or tensor in self.outputs for tensor in node.outputs)

    def _release(self, node: Node, inputs: Sequence[Tensor]) -> None:
        """Removes `node` from the readers of `inputs`, and so on for nodes that then drop out."""
        pending = [(node, tensor) for tensor in inputs]
        while pending:
            reader, tensor = pending.pop()
            tensor.readers.remove(reader)
            if tensor.producer and not self._is_needed(tensor.producer):
                pending.extend((tensor.producer, source) for source in tensor.producer.inputs)
