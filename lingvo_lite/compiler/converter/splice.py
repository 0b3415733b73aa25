"""Adds the ops of a converted file to a graph."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.nests import Interface
from lingvo_lite.compiler.converter.recognize import recognize
from lingvo_lite.compiler.expansion import Expansion
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.tflite.builtin_graph import BuiltinOp
from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.flatbuffer import ModelFile, items
from lingvo_lite.tflite.write import OLDEST

_WITHOUT_VALUES = ("resource", "string", "variant")


def read_ops(
    expansion: Expansion, file: ModelFile, inputs: Sequence[Tensor], weight_bits: int = 8
) -> list[Tensor]:
    """Applies the file's ops to `inputs`, and returns the results."""
    reader = _Reader(expansion, file, dict(zip(file.main.inputs, inputs, strict=True)))
    for operator in file.operators:
        reader.add(operator, weight_bits)
    return list(map(reader.tensor, file.main.outputs))


class _Reader:
    def __init__(self, expansion: Expansion, file: ModelFile, known: dict[int, Tensor]) -> None:
        self._expansion, self._file, self._known = expansion, file, known

    def tensor(self, index: int) -> Tensor:
        if index not in self._known:
            self._known[index] = self._constant(index)
        return self._known[index]

    def add(self, operator: Any, weight_bits: int) -> None:
        expansion, name = self._expansion, self._file.op_name(operator)
        inputs = [self.tensor(index) for index in operator.inputs if index >= 0]
        outputs = [self._empty(index) for index in operator.outputs]
        if not outputs:
            self._refuse(f"its op {name} keeps a state between calls")
        if name in ("QUANTIZE", "DEQUANTIZE") and inputs[0].is_float:
            expansion.add_node(ops.Requantize(), inputs, outputs)
        elif known := recognize(expansion, name, operator.builtinOptions, inputs, outputs[0]):
            op, inputs = known
            op = op.replace(weight_bits=weight_bits) if isinstance(op, ops.Conv) else op
            expansion.add_node(op, inputs, outputs)
        else:
            expansion.add_node(self._builtin(operator, outputs), inputs, outputs)
        self._known.update(zip(operator.outputs, outputs, strict=True))

    def _builtin(self, operator: Any, outputs: list[Tensor]) -> BuiltinOp:
        file, name = self._file, self._file.op_name(operator)
        options = operator.builtinOptions or operator.builtinOptions2
        fields = vars(options) if options else {}
        version = file.version(operator)
        # The file gives one release for all its ops, so prefer the table's where it has one.
        is_plain = name in BUILTINS and version == BUILTINS[name].float32[0]
        return BuiltinOp(
            name=name,
            results=tuple((tensor.shape, tensor.dtype) for tensor in outputs),
            options=options,
            version=OLDEST if is_plain else (version, file.min_runtime_version or OLDEST[1]),
            absent=tuple(place for place, index in enumerate(operator.inputs) if index < 0),
            subgraphs={
                field: self._subgraph(index)
                for field, index in fields.items()
                if field.endswith("SubgraphIndex")
            },
        )

    def _subgraph(self, index: int) -> Graph:
        file = ModelFile.viewing(self._file.model, index)
        inputs = [Tensor(file.open_shape(i), file.dtype(i)) for i in file.main.inputs]
        graph = Graph(self._expansion.node.name, inputs, Interface(None))
        graph.outputs = read_ops(Expansion(graph, self._expansion.node), file, inputs)
        return graph

    def _empty(self, index: int) -> Tensor:
        """Returns a tensor like the file's. One that the layer fake-quantizes keeps its scale."""
        file, quant = self._file, self._file.quant(index)
        if file.dtype(index) in _WITHOUT_VALUES:
            self._refuse(f"it computes with tensors of type {file.dtype(index)}")
        if quant and file.dtype(index) == "uint8":
            quant.zero_point -= 128
        is_real = quant and file.dtype(index) != "int32"
        return Tensor(
            file.open_shape(index), "float32" if is_real else file.dtype(index), quant=quant
        )

    def _constant(self, index: int) -> Tensor:
        file, like = self._file, self._empty(index)
        value = file.constant(index)
        if value is None:  # A constant with no elements has no buffer.
            value = np.zeros(file.shape(index), like.dtype)
        record = file.main.tensors[index].quantization
        if not like.quant:
            return self._expansion.constant(value, like.dtype)
        shape = [-1 if axis == record.quantizedDimension else 1 for axis in range(value.ndim)]
        scales, zeros = (np.reshape(items(v), shape) for v in (record.scale, record.zeroPoint))
        return self._expansion.constant((value - zeros) * scales)

    def _refuse(self, reason: str) -> NoReturn:
        raise UserError(
            f"Layer {self._expansion.node.name!r} cannot be exported: {reason}. Replace the "
            "layer, or move it out of the model."
        )
