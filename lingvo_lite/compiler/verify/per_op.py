"""Holds each op of a file, on its runtime, to what the graph says that it computes.

Every op is judged on the inputs that it really got in the file. Rounding errors therefore do not
add up, and the limit can be a step or two however deep the model is.
"""

from typing import NoReturn

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.names import unexpanded
from lingvo_lite.common.nests import Batch
from lingvo_lite.compiler.to_builtins import Written, operands
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.runtime.runner import LoadedFile
from lingvo_lite.tflite.flatbuffer import ModelFile

Values = dict[Tensor, np.ndarray]

# Half a step is the rounding of the result. The kernels also round their multipliers and shifts.
_STEPS = {8: 1.5, 16: 4.0}
_FLOAT_SHARE = 1e-3
_CANCELLATION_SHARE = 1e-5
# An integer comparison may put values that are nearly equal on either side.
_SHARE_OF_TIES = 0.05


class Gate:
    """Runs a copy of the file in which every tensor is an output.

    Args:
        graph: The graph that the file was written from.
        written: The file.
        source: What messages call the file.
        target: The runtime.
    """

    def __init__(self, graph: Graph, written: Written, source: str, target: str) -> None:
        self._graph, self._source = graph, source
        self._runtime = "TFLite Micro" if target == "micro" else "LiteRT"
        self._nodes = [node for node in graph.nodes() if not isinstance(node.op, ops.Constant)]
        self._results = [tensor for node in self._nodes for tensor in node.outputs]
        file = ModelFile(written.content, source)
        for tensor in graph.inputs + graph.outputs:
            self._require_same_scale(tensor, file, written.indices[tensor])
        for node in self._nodes:  # So that a runtime's refusal names the layer, and not an output.
            file.main.tensors[written.indices[node.output]].name = node.name.encode()
        file.main.outputs = [written.indices[tensor] for tensor in self._results]
        file.model.signatureDefs, file.model.metadata = [], []  # They describe other outputs.
        self._tapped = LoadedFile(file.to_bytes(), source, runtime=target, time_limit="auto")

    def check(self, inputs: Batch, outputs: Batch) -> None:
        """Raises a ValueError at the first op that is off by more than rounding.

        Args:
            inputs: Real values for one run of the file, a stream's states included.
            outputs: What the file itself made of them, on the same runtime.
        """
        values = self._values(inputs)
        for node in self._nodes:
            self._judge(node, values)
        for tensor, y in zip(self._graph.outputs, outputs, strict=True):
            self._require_same_output(tensor, y, values[tensor])

    def _values(self, inputs: Batch) -> Values:
        """Returns the real values that the stored ones stand for, by the graph's own scales."""
        pairs = zip(self._graph.inputs, inputs, strict=True)
        stored = [t.quant.quantize(x) if t.quant and t.is_float else x for t, x in pairs]
        stored += self._tapped.engine(stored)
        return {
            tensor: tensor.quant.dequantize(y) if tensor.quant and tensor.is_float else y
            for tensor, y in zip(self._graph.inputs + self._results, stored, strict=True)
        }

    def _judge(self, node: Node, values: Values) -> None:
        inputs = [x.op.value if isinstance(x.op, ops.Constant) else values[x] for x in node.inputs]
        results = tf.nest.flatten(node.op(*map(tf.convert_to_tensor, inputs)))
        for tensor, result in zip(node.outputs, results, strict=True):
            got, want = values[tensor], np.asarray(result)
            if got.shape != want.shape and not got.size == want.size == 1:
                self._refuse(node, f"gives the shape {got.shape}, and not {want.shape}")
            if want.dtype.kind not in "fc":
                share = np.mean(got != want) if want.size else 0
                if share > _SHARE_OF_TIES * any(x.quant for x in node.inputs):
                    self._refuse(node, f"gives other values in {share:.0%} of the places")
            elif tensor.quant:
                # Where the result has no finite value, as for log(0), any stored one will do.
                gaps = np.where(np.isfinite(want), got - want.clip(*tensor.quant.limits), 0)
                steps = (
                    np.abs(gaps).max(initial=0) - _float_noise(node, inputs)
                ) / tensor.quant.scale
                if steps > _allowed_steps(node, tensor.quant.bits):
                    self._refuse(node, f"is off by up to {steps:.3g} quantization steps")
            else:
                limit = _FLOAT_SHARE * _peak(want) + _float_noise(node, inputs)
                if not np.allclose(got, want, 1e-6, limit, equal_nan=True):
                    share = np.nanmax(np.abs(got - want)) / (_peak(want) or 1)
                    self._refuse(node, f"is off by {share:.3g} of its largest result")

    def _require_same_scale(self, tensor: Tensor, file: ModelFile, index: int) -> None:
        ours, theirs = tensor.quant, file.quant(index)
        if ours and not (theirs and np.allclose(ours.limits, theirs.limits, 1e-6, 0)):
            node = tensor.producer or tensor.readers[0]
            self._refuse(node, f"has the quantization parameters {theirs}, and not {ours}")

    def _require_same_output(self, tensor: Tensor, got: np.ndarray, tapped: np.ndarray) -> None:
        """The file itself may fuse ops and reuse memory, which its tapped copy cannot."""
        if tensor.producer and tensor.is_float and got.size:
            gaps = np.abs(got - tapped, where=np.isfinite(tapped), out=np.zeros_like(got))
            if not gaps.mean() <= 0.01 * _peak(tapped) + (
                tensor.quant.scale if tensor.quant else 0
            ):
                self._refuse(tensor.producer, "changes its result when no op before it is watched")

    def _refuse(self, node: Node, fault: str) -> NoReturn:
        builtin, layer = operands.describe(node).builtin, unexpanded(node.name)
        raise UserError(
            f"{self._source} is wrong on {self._runtime}: {builtin} in layer {layer!r} "
            f"{fault}, which is more than rounding explains. No file was written. Replace that "
            "layer, or try another precision or target."
        )


def _peak(values: np.ndarray) -> float:
    """Returns the largest magnitude, leaving out what stands for infinity."""
    sizes = np.abs(values)
    return float(sizes.max(initial=0, where=sizes < -ops.LOWEST / 2))


def _allowed_steps(node: Node, bits: int) -> float:
    approximation = node.rule.approximation if node.rule else 0
    return _STEPS[bits] + approximation * 2 ** (bits - 8)


def _float_noise(node: Node, inputs: list[np.ndarray]) -> float:
    """Returns the error that may come from the size of the terms, however small their sum is."""
    peak = max((_peak(x) for x in inputs if x.dtype.kind == "f"), default=0)
    if not isinstance(node.op, ops.Linear):
        return _CANCELLATION_SHARE * peak
    gain = float(np.abs(node.op.kernel).reshape(-1, node.op.channels).sum(0).max())
    noise = _CANCELLATION_SHARE * (peak * gain + _peak(node.op.bias))
    if node.weight_scales is not None and not node.input.quant:
        noise += gain * peak / 254  # A dynamic kernel rounds its input to 8 bits as it runs.
    return noise
