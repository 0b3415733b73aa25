"""Holds each op of a file, on its runtime, to what the builtin graph says that it computes.

Every op is judged on the inputs that it really got in the file. Rounding errors therefore do not
add up, and the limit can be a step or two however deep the model is.
"""

from typing import NoReturn

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common.arrays import differing, peak
from lingvo_lite.common.errors import UserError
from lingvo_lite.common.nests import Batch
from lingvo_lite.compiler.evaluate import in_float
from lingvo_lite.compiler.integer_rules import rule_of
from lingvo_lite.ir.graph import Node, Tensor
from lingvo_lite.runtime.tap import Tap
from lingvo_lite.tflite.builtin_graph import BuiltinGraph, BuiltinOp, Meaning
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.write import result_names

Values = dict[Tensor, np.ndarray]

# Half a step is the rounding of the result. The kernels also round their multipliers and shifts.
_STEPS = {8: 1.5, 16: 4.0}
_FLOAT_SHARE = 1e-3
_CANCELLATION_SHARE = 1e-5
# An integer comparison may put values that are nearly equal on either side.
_SHARE_OF_TIES = 0.05


class PerOpCheck:
    """Takes a builtin graph, the file that was written from it, and what messages call that."""

    def __init__(self, graph: BuiltinGraph, content: bytes, source: str, target: str) -> None:
        self._graph, self._source = graph, source
        self._runtime = "TFLite Micro" if target == "micro" else "LiteRT"
        file = ModelFile(content, source)
        self._indices = dict(zip(graph.inputs, file.main.inputs, strict=True))
        for node, operator in zip(graph.operators(), file.operators, strict=True):
            if node.op.meaning:  # The others only widen float16 weights.
                self._indices.update(zip(node.outputs, operator.outputs, strict=True))
        for tensor in (*graph.inputs, *graph.outputs):
            if (stored := file.quant(self._indices[tensor])) != tensor.quant:
                fault = f"has the quantization parameters {stored}, and not {tensor.quant}"
                self._refuse(tensor.producer or tensor.readers[0], fault)
        # With these names, a runtime's refusal names the layer, and not an output.
        names = result_names(graph.operators())
        by_index = {index: names[x] for x, index in self._indices.items() if x in names}
        self._tap = Tap(content, source, self._indices.values(), target, names=by_index)

    def check(self, inputs: Batch, outputs: Batch) -> None:
        """Raises a UserError at the first op that is off by more than rounding.

        Args:
            inputs: Real values for one run of the file, a stream's states included.
            outputs: What the file itself made of them, on the same runtime.
        """
        pairs = zip(self._graph.inputs, inputs, strict=True)
        stored = self._tap([t.quant.quantize(x, t.dtype) if t.quant else x for t, x in pairs])
        values = {tensor: _real(tensor, stored[index]) for tensor, index in self._indices.items()}
        for node in self._graph.operators():
            if node.op.meaning:
                self._judge(node, node.op.meaning, values)
        for tensor, y in zip(self._graph.outputs, outputs, strict=True):
            self._require_same_output(tensor, y, values[tensor])

    def _judge(self, node: Node[BuiltinOp], meaning: Meaning, values: Values) -> None:
        operands = [node.inputs[place] for place in meaning.inputs]
        inputs = [values[x] if x in values else _constant(x) for x in operands]
        for tensor, result in zip(node.outputs, in_float.apply(meaning.op, inputs), strict=True):
            got, want = values[tensor], np.asarray(result)
            if got.shape != want.shape and not got.size == want.size == 1:
                self._refuse(node, f"gives the shape {got.shape}, and not {want.shape}")
            if want.dtype.kind not in "fc":
                share = np.mean(got != want) if want.size else 0
                if share > _SHARE_OF_TIES * any(x.quant for x in node.inputs):
                    self._refuse(node, f"gives other values in {share:.0%} of the places")
            elif quant := tensor.quant:
                # Where the result has no finite value, as for log(0), any stored one will do.
                gaps = np.where(np.isfinite(want), got - want.clip(*quant.limits), 0)
                noise = _float_noise(node, meaning.op, inputs)
                steps = (np.abs(gaps).max(initial=0) - noise) / quant.scale
                if steps > _allowed_steps(node, quant.bits):
                    self._refuse(node, f"is off by up to {steps:.3g} quantization steps")
            else:
                noise = _float_noise(node, meaning.op, inputs)
                if differing(got, want, _FLOAT_SHARE, noise).any():
                    share = np.nanmax(np.abs(got - want)) / (peak(want) or 1)
                    self._refuse(node, f"is off by {share:.3g} of its largest result")

    def _require_same_output(self, tensor: Tensor, got: np.ndarray, tapped: np.ndarray) -> None:
        """The file itself may fuse ops and reuse memory, which its tapped copy cannot."""
        if tensor.producer and tapped.dtype == np.float32 and got.size:
            gaps = np.abs(got - tapped, where=np.isfinite(tapped), out=np.zeros_like(got))
            step = tensor.quant.scale if tensor.quant else 0
            if not gaps.mean() <= 0.01 * peak(tapped) + step:
                self._refuse(tensor.producer, "changes its result when no op before it is watched")

    def _refuse(self, node: Node, fault: str) -> NoReturn:
        raise UserError(
            f"{self._source} is wrong on {self._runtime}: {node.op.builtin} in layer {node.name!r} "
            f"{fault}, which is more than rounding explains. No file was written. Replace that "
            "layer, or try another precision or target."
        )


def _real(tensor: Tensor, stored: np.ndarray) -> np.ndarray:
    return tensor.quant.dequantize(stored) if tensor.quant else stored


def _constant(tensor: Tensor) -> np.ndarray:
    if tensor.value is not None:
        return _real(tensor, tensor.value)
    return np.asarray(tensor.producer and tensor.producer.input.value, np.float32)


def _allowed_steps(node: Node, bits: int) -> float:
    approximation = rule.approximation if (rule := rule_of(node)) else 0
    return _STEPS[bits] + approximation * 2 ** (bits - 8)


def _float_noise(node: Node, op: ops.Op, inputs: list[np.ndarray]) -> float:
    """Returns the error that may come from the size of the terms, however small their sum is."""
    largest = max((peak(x) for x in inputs if x.dtype.kind == "f"), default=0)
    if not isinstance(op, ops.Linear):
        return _CANCELLATION_SHARE * largest
    gain = float(np.abs(op.kernel).reshape(-1, op.channels).sum(0).max())
    noise = _CANCELLATION_SHARE * (largest * gain + peak(op.bias))
    if node.output.is_float and any(x.quant for x in node.inputs):
        noise += gain * largest / 254  # A dynamic kernel rounds its input to 8 bits as it runs.
    return noise
