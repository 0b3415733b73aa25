"""Builds files op by op, as another tool might have written them."""

import numpy as np

from lingvo_lite.ir.graph import Tensor
from lingvo_lite.ir.op import Constant
from lingvo_lite.ir.origin import Origin
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.tflite.builtin_graph import BuiltinGraph, BuiltinOp
from lingvo_lite.tflite.write import write


class FileBuilder:
    def __init__(self):
        self._nodes, self._ports = [], ((), ())

    def tensor(self, shape, dtype, quant=None, name=None):
        stored = quant.dtype if quant and dtype != "uint8" else dtype
        return Tensor(tuple(shape), stored, quant, name=name)

    def constant(self, value, quant=None):
        stored = quant.quantize(value) if quant else value
        return self._given(stored, Tensor(stored.shape, stored.dtype.name, quant))

    def weights(self, steps, dtype, scales, axis=0):
        quant = QuantParams.per_channel(scales, int(dtype.removeprefix("int")), axis)
        stored = steps.astype("int8" if dtype == "int4" else dtype)
        return self._given(stored, Tensor(stored.shape, dtype, quant))

    def _given(self, value, tensor):
        self._nodes.append((Constant(value=np.asarray(value)), [], [tensor]))
        return tensor

    def operator(self, name, inputs, outputs, options=None):
        results = tuple((y.shape, y.dtype) for y in outputs)
        self._nodes.append(
            (BuiltinOp(name=name, results=results, options=options), inputs, outputs)
        )

    def set_ports(self, inputs, outputs):
        self._ports = inputs, outputs

    def finish(self):
        graph = BuiltinGraph("by hand", self._ports[0])
        for op, inputs, outputs in self._nodes:
            graph.add_node(op, inputs, outputs, Origin(outputs[0].name or ""))
        graph.set_outputs(self._ports[1])
        return write(graph)
