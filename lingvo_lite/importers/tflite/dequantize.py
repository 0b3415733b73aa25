"""Makes the float twin of a file: the same ops and weights, with nothing rounded in between."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lingvo_lite.common.nests import Batch
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.runtime.runner import LoadedFile
from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.rules import Scaling

Bounds = tuple[float, float]

# An end of a tensor's range is part of the model if more than this share of the values pass it.
_OFTEN_CLIPPED = 0.002
_CONVERSIONS = ("DENSIFY", "DEQUANTIZE", "QUANTIZE")
_ACTIVATED = ("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL", "SUB")


class _Range(NamedTuple):
    low: float
    high: float
    step: float


def is_plain_float(file: ModelFile) -> bool:
    """Whether the file is its own float twin."""
    return not any(
        _quant(view, index) or view.dtype(index) == "float16" or tensor.sparsity
        for view in file.subgraphs()
        for index, tensor in enumerate(view.main.tensors)
    )


def rounds(file: ModelFile) -> bool:
    """Whether the file has integer kernels. Those for weights alone round their inputs too."""
    views = file.subgraphs()
    return any(_quant(view, i) for view in views for i in range(len(view.main.tensors)))


def float_twin(content: bytes, source: str, batches: Sequence[Batch]) -> bytes:
    """Returns the twin. It clips a tensor wherever the file does so by design, or on `batches`.

    A converter leaves out an activation whose work the range of its result does. And a model that
    was trained with fake quantization has learned to rely on its ranges.
    """
    file = ModelFile(content, source)
    dense = {}
    if sparse := [op.outputs[0] for op in file.operators if file.op_name(op) == "DENSIFY"]:
        (tapped := _tapped(content, source)).run_once(batches[0])
        dense = {index: tapped.engine.tensor(index) for index in sparse}
    twin = _twin(content, source, dense, {})
    ranges = _own_ranges(file)
    reached = _reached_bounds(_tapped(twin, source), batches, ranges) if ranges else {}
    return _twin(content, source, dense, reached) if reached else twin


def _tapped(content: bytes, source: str) -> LoadedFile:
    return LoadedFile(content, source, keeps_tensors=True, time_limit="auto", isolation="always")


def _twin(
    content: bytes, source: str, dense: dict[int, np.ndarray], reached: dict[int, Bounds]
) -> bytes:
    file = ModelFile(content, source)
    for index, value in dense.items():
        _store(file, index, value)
    for number, view in enumerate(file.subgraphs()):
        _restore_activations(view)
        _make_float(view)
        _clip(view, {} if number else reached)
    file.model.signatureDefs = []  # The names are taken from the original.
    return file.to_bytes()


def _quant(file: ModelFile, index: int) -> QuantParams | None:
    quant = file.quant(index)
    return quant if quant and quant.scales.any() else None


def _range(file: ModelFile, index: int) -> _Range | None:
    if not (quant := _quant(file, index)):
        return None
    ends = np.iinfo(file.dtype(index))
    low, high = ((end - quant.zero_point) * quant.scale for end in (ends.min, ends.max))
    return _Range(low, high, quant.scale)


def _own_ranges(file: ModelFile) -> dict[int, _Range]:
    """Returns those of the inputs, and of the results that do not take theirs from an operand."""
    indices = list(file.main.inputs)
    for operator in file.operators:
        builtin = BUILTINS.get(file.op_name(operator))
        if builtin and builtin.scaling is Scaling.FREE:
            indices += operator.outputs
    return {index: found for index in indices if (found := _range(file, index))}


def _restore_activations(file: ModelFile) -> None:
    kinds = schema.ActivationFunctionType
    for operator in file.operators:
        options = operator.builtinOptions if operator.builtinOptionsType else None
        is_open = getattr(options, "fusedActivationFunction", None) in (kinds.NONE, kinds.RELU)
        if options and is_open and file.op_name(operator) in _ACTIVATED:
            stored = _range(file, operator.outputs[0])
            if stored and stored.low == 0:
                is_six = abs(stored.high - 6) < stored.step
                options.fusedActivationFunction = kinds.RELU6 if is_six else kinds.RELU


def _reached_bounds(
    twin: LoadedFile, batches: Sequence[Batch], ranges: dict[int, _Range]
) -> dict[int, Bounds]:
    """Returns the ends of the ranges that the unclipped `twin` often goes beyond."""
    shares = {index: np.zeros(2) for index in ranges}
    for batch in batches:
        twin.run_once(batch)
        for index, (low, high, step) in ranges.items():
            x = twin.engine.tensor(index)
            counts = np.array([(x < low - 2 * step).sum(), (x > high + 2 * step).sum()])
            shares[index] += counts / max(x.size, 1) / len(batches)
    return {
        index: (ranges[index].low if below else -np.inf, ranges[index].high if above else np.inf)
        for index, share in shares.items()
        for below, above in [share > _OFTEN_CLIPPED]
        if below or above
    }


def _make_float(file: ModelFile) -> None:
    for index, tensor in enumerate(file.main.tensors):
        quant = _quant(file, index)
        if tensor.sparsity:  # Its dense form is stored already.
            tensor.buffer, tensor.sparsity = 0, None
        if quant or file.dtype(index) == "float16":
            if (value := file.constant(index)) is not None:
                _store(file, index, quant.dequantize(value) if quant else value.astype(np.float32))
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    kept = []
    for operator in file.operators:
        operator.intermediates = None
        if hasattr(operator.builtinOptions, "quantizedBiasType"):
            operator.builtinOptions.quantizedBiasType = 0
        if (name := file.op_name(operator)) not in _CONVERSIONS:
            kept.append(operator)
        elif name == "DENSIFY":
            continue
        elif file.raw(operator.inputs[0]) is not None:
            tensors = file.main.tensors
            tensors[operator.outputs[0]].buffer = tensors[operator.inputs[0]].buffer
        else:
            kept.append(_operator(file, "CAST", operator.inputs, operator.outputs[0]))
    file.main.operators = kept


def _clip(file: ModelFile, bounds: dict[int, Bounds]) -> None:
    operators: list[Any] = []
    clipped: dict[int, int] = {}

    def add_clips(indices: list[int]) -> None:
        for index in indices:
            for name, limit in zip(("MAXIMUM", "MINIMUM"), bounds.get(index, ()), strict=False):
                if np.isfinite(limit):
                    inputs = [clipped.get(index, index), _new_tensor(file, index, limit)]
                    clipped[index] = _new_tensor(file, index)
                    operators.append(_operator(file, name, inputs, clipped[index]))

    add_clips(file.main.inputs)
    for operator in file.operators:
        operator.inputs = [clipped.get(index, index) for index in operator.inputs]
        operators.append(operator)
        add_clips(operator.outputs)
    file.main.operators = operators
    file.main.outputs = [clipped.get(index, index) for index in file.main.outputs]


def _store(file: ModelFile, index: int, value: np.ndarray) -> None:
    """Gives a tensor a buffer of its own, since tensors with other scales may share its old one."""
    file.model.buffers.append(schema.BufferT(np.ascontiguousarray(value).ravel().view(np.uint8)))
    file.main.tensors[index].buffer = len(file.model.buffers) - 1


def _new_tensor(file: ModelFile, like: int, scalar: float | None = None) -> int:
    tensors = file.main.tensors
    tensors.append(tensor := schema.TensorT(name=tensors[like].name))
    if scalar is None:
        tensor.shape, tensor.shapeSignature = tensors[like].shape, tensors[like].shapeSignature
    else:
        _store(file, len(tensors) - 1, np.array(scalar, np.float32))
    return len(tensors) - 1


def _operator(file: ModelFile, name: str, inputs: list[int], output: int) -> Any:
    number, codes = getattr(schema.BuiltinOperator, name), file.model.operatorCodes
    codes.append(schema.OperatorCodeT(number, None, 1, number))
    return schema.OperatorT(len(codes) - 1, inputs, [output])
