"""Names a file's tensors, and drops from it what no runtime reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lingvo_lite.exporting.conversion import Conversion
from lingvo_lite.interface import UniqueNames
from lingvo_lite.tflite.flatbuffer import ModelFile, items


def name_tensors(conversion: Conversion) -> None:
    """Names each result after its layer, and a step on the way to it `<layer>:<n>`."""
    results = set(conversion.tensors.values())
    for subgraph in conversion.file.model.subgraphs:
        subgraph.name = None
        for tensor in subgraph.tensors:
            tensor.name = None
    unique = UniqueNames()
    for index, node in sorted(conversion.owners.items()):
        name = unique.claim(node.name if index in results else f"{node.name}:")
        conversion.file.main.tensors[index].name = name.replace(":_", ":").encode()


def set_signature(file: ModelFile, input_names: Sequence[str], output_names: Sequence[str]) -> None:
    """Gives the inputs and outputs their names, on the tensors and in the signature."""
    main = file.main
    for position, index in enumerate(main.outputs):
        if index in main.inputs + main.outputs[:position] or file.raw(index) is not None:
            main.outputs[position] = _copy(file, index)
    signature = schema.SignatureDefT()
    signature.signatureKey = b"serving_default"
    signature.inputs = list(map(_entry, input_names, main.inputs))
    signature.outputs = list(map(_entry, output_names, main.outputs))
    for entry in signature.inputs + signature.outputs:
        main.tensors[entry.tensorIndex].name = entry.name
    file.model.signatureDefs = [signature]


def _entry(name: str, tensor: int) -> Any:
    entry = schema.TensorMapT()
    entry.name, entry.tensorIndex = name.encode(), tensor
    return entry


def _copy(file: ModelFile, index: int) -> int:
    """Returns a copy of a tensor, since a tensor has only one name."""
    copy = file.add_tensor(index, file.dtype(index))
    file.main.tensors[copy].quantization = file.main.tensors[index].quantization
    shape = file.add_tensor(index, "int32", np.array(file.shape(index), np.int32))
    if None in file.open_shape(index):
        file.main.tensors[shape].buffer = 0
        file.operators.append(file.make_operator("SHAPE", [index], [shape]))
        file.operators[-1].builtinOptionsType = schema.BuiltinOptions.ShapeOptions
        file.operators[-1].builtinOptions = schema.ShapeOptionsT()
        file.operators[-1].builtinOptions.outType = schema.TensorType.INT32
    file.operators.append(file.make_operator("RESHAPE", [index, shape], [copy]))
    return copy


def strip(file: ModelFile) -> None:
    """Removes unused ops, tensors, buffers and op codes, and empty records."""
    model = file.model
    _drop_dead_operators(file.main)
    _drop_unused_tensors(file)
    tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
    for tensor in tensors:
        if tensor.quantization is not None and not items(tensor.quantization.scale):
            tensor.quantization = None
        if -1 not in items(tensor.shapeSignature):
            tensor.shapeSignature = None
        tensor.shape = np.array(items(tensor.shape), np.int32)  # Arrays are written once each.
        if model.buffers[tensor.buffer].data is None:
            tensor.buffer = 0
    model.buffers = _keep(model.buffers, tensors + items(model.metadata), "buffer", always={0})
    operators = [op for subgraph in model.subgraphs for op in items(subgraph.operators)]
    model.operatorCodes = _keep(items(model.operatorCodes), operators, "opcodeIndex", always=set())
    model.description = model.metadataBuffer = None


def _drop_dead_operators(main: Any) -> None:
    needed, kept = set(main.outputs), []
    for operator in reversed(main.operators):
        if not operator.outputs or needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    main.operators = kept[::-1]


def _drop_unused_tensors(file: ModelFile) -> None:
    main = file.main
    lists = [(part, side) for part in (main, *main.operators) for side in ("inputs", "outputs")]
    lists += [(op, "intermediates") for op in main.operators if items(op.intermediates)]
    used = sorted({index for part, side in lists for index in items(getattr(part, side))} - {-1})
    moved = {old: new for new, old in enumerate(used)} | {-1: -1}
    main.tensors = [main.tensors[index] for index in used]
    for part, side in lists:
        setattr(part, side, [moved[index] for index in items(getattr(part, side))])
    for signature in items(file.model.signatureDefs):
        for entry in signature.inputs + signature.outputs:
            entry.tensorIndex = moved[entry.tensorIndex]


def _keep(table: list[Any], users: list[Any], field: str, always: set[int]) -> list[Any]:
    """Returns the rows of `table` that `users` point to by `field`, and renumbers the users."""
    used = sorted(always | {getattr(user, field) for user in users})
    moved = {old: new for new, old in enumerate(used)}
    for user in users:
        setattr(user, field, moved[getattr(user, field)])
    return [table[index] for index in used]
