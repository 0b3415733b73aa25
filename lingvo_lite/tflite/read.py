"""Reads a TFLite file as a builtin graph."""

from typing import Any

import numpy as np

from lingvo_lite.common.nests import Interface
from lingvo_lite.ir.graph import Tensor
from lingvo_lite.ir.op import Constant, Op
from lingvo_lite.ir.origin import Origin
from lingvo_lite.tflite.builtin_graph import BuiltinGraph, BuiltinOp, Memory
from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.ports import holds_numbers, ports
from lingvo_lite.tflite.rules import OLDEST


def read(file: ModelFile) -> BuiltinGraph:
    """Returns the main subgraph. Its constants share the file's memory."""
    graph = _Reader(file, {}).read()
    graph.metadata = {key: value for key, value in file.metadata.items() if key != "format"}
    graph.states = graph.metadata.get("stream", {}).get("states", 0)
    if file.model.signatureDefs:
        graph.input_interface, graph.output_interface = (
            Interface([port.name for port in ports(file, side)]) for side in ("inputs", "outputs")
        )
    return graph


class _Reader:
    def __init__(self, file: ModelFile, subgraphs: dict[int, BuiltinGraph]) -> None:
        self._file, self._subgraphs = file, subgraphs
        self._release = file.min_runtime_version or OLDEST[1]
        self._tensors = {index: self._blank(index) for index in file.main.inputs}
        self.graph = BuiltinGraph(file.source, [self._tensors[i] for i in file.main.inputs])

    def read(self) -> BuiltinGraph:
        for operator in self._file.operators:
            inputs = [self._tensor(index) for index in operator.inputs if index >= 0]
            outputs = list(map(self._blank, operator.outputs))
            origin = Origin(outputs[0].name or "" if outputs else "")
            self.graph.add_node(self._op(operator, outputs), inputs, outputs, origin)
            self._tensors.update(zip(operator.outputs, outputs, strict=True))
        self.graph.set_outputs(map(self._tensor, self._file.main.outputs))
        return self.graph

    def _op(self, operator: Any, outputs: list[Tensor]) -> BuiltinOp:
        name, version = self._file.op_name(operator), self._file.version(operator)
        options = operator.builtinOptions or operator.builtinOptions2
        # The file gives one release for all its ops, so prefer the table's where it has one.
        is_plain = name in BUILTINS and version == BUILTINS[name].float32[0]
        return BuiltinOp(
            name=name,
            results=tuple((tensor.shape, tensor.dtype) for tensor in outputs),
            options=options,
            version=OLDEST if is_plain else (version, self._release),
            absent=tuple(place for place, index in enumerate(operator.inputs) if index < 0),
            subgraphs={
                field: self._subgraph(index)
                for field, index in (vars(options) if options else {}).items()
                if field.endswith("SubgraphIndex")
            },
        )

    def _subgraph(self, index: int) -> BuiltinGraph:
        if index not in self._subgraphs:
            view = ModelFile.viewing(self._file.model, index, self._file.source)
            reader = _Reader(view, self._subgraphs)
            self._subgraphs[index] = reader.graph  # Before it is read, since it may call itself.
            reader.read()
        return self._subgraphs[index]

    def _blank(self, index: int) -> Tensor:
        file = self._file
        shape, name = file.open_shape(index), file.name(index) or None
        return Tensor(shape, file.dtype(index), file.quant(index), name=name)

    def _tensor(self, index: int) -> Tensor:
        """Returns a tensor that an op reads. One that nothing has computed is given."""
        if index not in self._tensors:
            tensor = self._tensors[index] = self._blank(index)
            self.graph.add_node(self._given(index), [], [tensor], Origin(tensor.name or ""))
        return self._tensors[index]

    def _given(self, index: int) -> Op:
        file, dtype = self._file, self._file.dtype(index)
        data, is_numeric = file.raw(index), holds_numbers(dtype) or dtype == "int4"
        if data is not None:  # Text, and sparse or compressed weights, stay the bytes they are.
            is_plain = is_numeric and len(data) >= file.byte_size(index)
            return Constant(value=file.constant(index) if is_plain else data)
        if holds_numbers(dtype) and 0 in file.shape(index):
            return Constant(value=np.zeros(file.shape(index), dtype))
        return Memory()
