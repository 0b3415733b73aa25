"""Builds a TFLite file, tensor by tensor and op by op."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lingvo_lite.common.nests import Shape
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.tflite import app_metadata, versions
from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.flatbuffer import METADATA_NAME, RELEASE_NAME, ModelFile, pack_int4
from lingvo_lite.tflite.own_metadata import FORMAT_VERSION
from lingvo_lite.tflite.rules import Version

OLDEST: Version = (1, "1.5")
_SCHEMA_VERSION = 3
_LAST_OLD_OPCODE = 127  # Old runtimes read an op's code from a single signed byte.


def make_options(name: str, **fields: object) -> Any:
    """Returns the options table of the builtin op `name`, or None if it has none."""
    table = BUILTINS[name].options if name in BUILTINS else None
    return table and getattr(schema, f"{table}T")(**fields)


class FileBuilder:
    """Adds to one subgraph, at first the main one. A tensor is its index in that subgraph."""

    def __init__(self, parent: "FileBuilder | None" = None) -> None:
        if parent:
            self._model: Any = parent._model
            self._releases: set[str] = parent._releases
        else:
            self._model = schema.ModelT(_SCHEMA_VERSION, [], [], buffers=[schema.BufferT()])
            self._releases = {OLDEST[1]}
        self.index = len(self._model.subgraphs)
        self._model.subgraphs.append(schema.SubGraphT([], [], [], []))
        self._file = ModelFile.viewing(self._model, self.index)
        self._constants: dict[tuple[object, ...], int] = {}

    def tensor(
        self, shape: Shape, dtype: str, quant: QuantParams | None = None, name: str | None = None
    ) -> int:
        """Adds a tensor. With `quant`, it holds integers in place of a float `dtype`."""
        stored = quant.dtype.name if quant and dtype != "uint8" else dtype
        tensor = schema.TensorT(
            shape=np.array([1 if size is None else size for size in shape], np.int32),
            type=getattr(schema.TensorType, stored.upper()),
            name=name and name.encode(),
        )
        if None in shape:
            tensor.shapeSignature = np.array([-1 if n is None else n for n in shape], np.int32)
        tensor.hasRank = not shape  # Without this, an empty shape means an unknown rank.
        if quant:
            tensor.quantization = _quantization([quant.scale], quant.zero_point)
        self._file.main.tensors.append(tensor)
        return len(self._file.main.tensors) - 1

    def constant(self, value: np.ndarray, quant: QuantParams | None = None) -> int:
        """Adds real values, rounded to `quant` if that is given. Equal ones share a tensor."""
        stored = quant.quantize(value) if quant else value
        content = stored.tobytes()
        key = (content, stored.shape, stored.dtype.name, quant and (quant.scale, quant.zero_point))
        if key not in self._constants:
            self._constants[key] = self.tensor(stored.shape, stored.dtype.name, quant)
            self._file.main.tensors[-1].buffer = self._buffer(content)
        return self._constants[key]

    def weights(self, steps: np.ndarray, dtype: str, scales: np.ndarray, axis: int = 0) -> int:
        """Adds symmetric integers, with one scale or with one for each position along `axis`."""
        content = (pack_int4(steps) if dtype == "int4" else steps.astype(dtype)).tobytes()
        key = (content, steps.shape, dtype, scales.tobytes())
        if key not in self._constants:
            self._constants[key] = self.tensor(steps.shape, dtype)
            tensor = self._file.main.tensors[-1]
            tensor.buffer, tensor.quantization = (
                self._buffer(content),
                _quantization(scales, 0, axis),
            )
        return self._constants[key]

    def operator(
        self,
        name: str,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Any = None,
        least_version: Version = OLDEST,
    ) -> None:
        """Adds a builtin op, in the lowest version that does what its tensors and options ask."""
        operator = schema.OperatorT(inputs=list(inputs), outputs=list(outputs))
        if options is not None:
            table = type(options).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, table):
                operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
                operator.builtinOptions = options
            else:  # The schema's first union of options is full, so later ones are in a second.
                operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, table)
                operator.builtinOptions2 = options
        needed = [least_version, *versions.needed_versions(self._file, name, operator)]
        self._releases.update(release for _, release in needed)
        operator.opcodeIndex = self._opcode(name, max(version for version, _ in needed))
        self._file.operators.append(operator)

    def set_ports(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self._file.main.inputs, self._file.main.outputs = list(inputs), list(outputs)

    def set_signature(self, input_names: Sequence[str], output_names: Sequence[str]) -> None:
        """Names the inputs and outputs, both on their tensors and in the signature."""
        main = self._file.main
        inputs, outputs = (
            [schema.TensorMapT(name.encode(), i) for name, i in zip(names, tensors, strict=True)]
            for names, tensors in ((input_names, main.inputs), (output_names, main.outputs))
        )
        for entry in inputs + outputs:
            main.tensors[entry.tensorIndex].name = entry.name
        self._model.signatureDefs = [schema.SignatureDefT(inputs, outputs, b"serving_default")]

    def finish(
        self,
        metadata: Mapping[str, object] | None = None,
        app: app_metadata.AppMetadata | None = None,
    ) -> bytes:
        """Returns the file, with `metadata` as this package's own record, and `app` for apps."""
        entries = {RELEASE_NAME: versions.latest(self._releases).ljust(16, "\0").encode()}
        if metadata is not None:
            record = {"format": FORMAT_VERSION, **metadata}
            entries[METADATA_NAME] = json.dumps(record, separators=(",", ":")).encode()
        label_files: dict[str, str] = {}
        if app:
            entries[app_metadata.ENTRY_NAME], label_files = app_metadata.encode(app, self._file)
        self._model.metadata = [
            schema.MetadataT(name, self._buffer(content)) for name, content in entries.items()
        ]
        return app_metadata.append_files(self._file.to_bytes(), label_files)

    def _buffer(self, content: bytes) -> int:
        self._model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        return len(self._model.buffers) - 1

    def _opcode(self, name: str, version: int) -> int:
        number, codes = getattr(schema.BuiltinOperator, name), self._model.operatorCodes
        for index, code in enumerate(codes):
            if (code.builtinCode, code.version) == (number, version):
                return index
        codes.append(schema.OperatorCodeT(min(number, _LAST_OLD_OPCODE), None, version, number))
        return len(codes) - 1


def _quantization(scales: Sequence[float] | np.ndarray, zero_point: int, axis: int = 0) -> Any:
    return schema.QuantizationParametersT(
        scale=np.array(scales, np.float32),
        zeroPoint=np.full(len(scales), zero_point, np.int64),
        quantizedDimension=axis,
    )
