"""What a TFLite file holds, op by op."""

import collections
import dataclasses
import math
from typing import Any

from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.ports import Port, ports


@dataclasses.dataclass(frozen=True)
class OpSummary:
    layer: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    macs: int
    weight_bytes: int
    is_float: bool
    live_bytes: int
    """The size of the computed tensors that must be kept while the op runs."""


@dataclasses.dataclass(frozen=True)
class Summary:
    inputs: list[Port]
    outputs: list[Port]
    operators: list[OpSummary]

    @classmethod
    def of(cls, file: ModelFile) -> "Summary":
        pairs = zip(file.operators, _live_bytes(file), strict=True)
        operators = [_summarize(file, op, live) for op, live in pairs if op.outputs]
        return cls(ports(file, "inputs"), ports(file, "outputs"), operators)

    @property
    def op_counts(self) -> dict[str, int]:
        return dict(collections.Counter(op.op for op in self.operators).most_common())

    @property
    def macs(self) -> int:
        return sum(op.macs for op in self.operators)


def _live_bytes(file: ModelFile) -> list[int]:
    alive, sizes = set(file.main.outputs), []
    for operator in reversed(file.operators):
        read = {index for index in operator.inputs if index >= 0 and file.raw(index) is None}
        sizes.append(sum(map(file.byte_size, alive | read | set(operator.outputs))))
        alive = alive - set(operator.outputs) | read
    return sizes[::-1]


def _summarize(file: ModelFile, operator: Any, live_bytes: int) -> OpSummary:
    name, result = file.op_name(operator), operator.outputs[0]
    inputs = [index for index in operator.inputs if index >= 0]
    constants = [data for data in map(file.raw, inputs) if data is not None]
    converts = name in ("QUANTIZE", "DEQUANTIZE")
    return OpSummary(
        layer=file.name(result),
        op=name,
        shape=file.shape(result),
        dtype=file.dtype(result),
        macs=_macs(file, operator, name),
        weight_bytes=sum(map(len, constants)),
        is_float=not converts and "float32" in map(file.dtype, inputs + operator.outputs),
        live_bytes=live_bytes,
    )


def _macs(file: ModelFile, operator: Any, name: str) -> int:
    results = math.prod(file.shape(operator.outputs[0]))
    if name == "BATCH_MATMUL":
        rows, columns = (0, 0, *file.shape(operator.inputs[0]))[-2:]  # The rank may be unknown.
        return results * (rows if operator.builtinOptions.adjX else columns)
    where = BUILTINS[name].weights if name in BUILTINS else None
    if where is None:
        return 0
    kernel = file.shape(operator.inputs[where.kernel])
    if name == "TRANSPOSE_CONV":
        return math.prod(file.shape(operator.inputs[where.data])[:-1]) * math.prod(kernel)
    return results * math.prod(n for axis, n in enumerate(kernel) if axis != where.axis)
