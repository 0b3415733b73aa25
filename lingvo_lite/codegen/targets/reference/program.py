"""Collects the C for a model, one op after the other."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.c99.c_text import braced, wrapped
from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower import fixed_point
from lingvo_lite.codegen.lower.recognize import fused_activation
from lingvo_lite.codegen.plan.memory import Memory
from lingvo_lite.common.errors import UserError
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.tflite.flatbuffer import ModelFile

_BYTES_A_STATEMENT = 40
_DATA_POSITIONS = {"SPLIT": 1, "TRANSPOSE_CONV": 2}

EMITTERS: dict[str, Callable[["Emitter"], None]] = {}
IN_PLACE: set[str] = set()


def emits(*names: str, in_place: bool = False) -> Callable[[Any], Any]:
    """Returns a decorator that enters a function as the one that writes these ops."""

    def enter(function: Any) -> Any:
        EMITTERS.update(dict.fromkeys(names, function))
        IN_PLACE.update(names if in_place else ())
        return function

    return enter


def prefix_of(place: int, layer: str) -> str:
    """Returns what the names of an op's functions and constants start with."""
    return f"op{place}_{c_text.identifier(layer)[:24]}"


@dataclasses.dataclass
class Program:
    file: ModelFile
    memory: Memory
    section: Section = dataclasses.field(default_factory=Section)
    statements: list[str] = dataclasses.field(default_factory=list)
    _constants: dict[int, str] = dataclasses.field(default_factory=dict)

    def pointer(self, tensor: int) -> str:
        buffer = self.memory.buffers.get(tensor)
        if buffer is None:
            if tensor not in self._constants:
                values = self.file.constant(tensor)
                self._constants[tensor] = self.array(f"constant_{tensor}", values)
            return self._constants[tensor]
        if buffer.pointer:
            return buffer.pointer
        dtype = self.file.dtype(tensor)
        if dtype == "float32":
            return f"arena.tensors.floats + {buffer.offset // 4}"
        if dtype == "int8":
            return f"arena.tensors.bytes + {buffer.offset}"
        return f"({c_text.TYPES[dtype]} *)(arena.tensors.words + {buffer.offset // 4})"

    def array(self, name: str, values: np.ndarray) -> str:
        return self.section.array(name, values)

    def statement(self, text: str, indent: int = 2) -> None:
        self.statements.append(wrapped(text, " " * indent))
        self.section.count(text, _BYTES_A_STATEMENT)

    def call(self, function: str, *arguments: Any) -> None:
        self.statement(f"{function}({', '.join(map(braced, arguments))});")


class Emitter:
    """One op of the file, with the means to write it. `input` is the tensor that it works on."""

    def __init__(self, program: Program, operator: Any, place: int, layer: str) -> None:
        self.program, self.file, self._layer = program, program.file, layer
        self.name, self.options = self.file.op_name(operator), operator.builtinOptions
        self.inputs: list[int] = operator.inputs
        self.outputs: list[int] = operator.outputs
        self.input, self.output = self.inputs[_DATA_POSITIONS.get(self.name, 0)], self.outputs[0]
        self.is_float = self.file.dtype(self.input) == "float32"
        self.activation = fused_activation(self.options)
        self._prefix = prefix_of(place, layer)

    def refuse(
        self, reason: str, remedy: str = "Change that layer, or run the file on TFLite Micro"
    ) -> NoReturn:
        raise UserError(
            f"{self.file.source}: {self.name} in layer {self._layer!r} cannot be written as C: "
            f"{reason}. {remedy}."
        )

    def refuse_dynamic_range(self) -> NoReturn:
        self.refuse("only its weights are quantized", "Export as int8, int16x8 or float32")

    def count(self, tensor: int) -> int:
        return math.prod(self.file.shape(tensor))

    def c_type(self, tensor: int) -> str:
        return c_text.TYPES[self.file.dtype(tensor)]

    def quant(self, tensor: int) -> QuantParams:
        return self.file.quant(tensor) or self.refuse("one of its integer tensors has no scale")

    def require_same_scale(self, first: int, second: int) -> None:
        if (quant := self.file.quant(first)) and quant != self.quant(second):
            self.refuse("its input and output differ in scale")

    def optional_input(self, position: int) -> int | None:
        is_given = position < len(self.inputs) and self.inputs[position] >= 0
        return self.inputs[position] if is_given else None

    def constant(self, position: int) -> Any:
        tensor = self.inputs[position]
        value = self.file.constant(tensor) if self.count(tensor) else np.zeros(0, np.int32)
        return self.refuse(f"its input {position} is no constant") if value is None else value

    def array(self, role: str, values: np.ndarray) -> str:
        return self.program.array(f"{self._prefix}_{role}", values)

    def limits(self) -> tuple[float, float]:
        """Returns the least and the greatest value to store, behind the fused activation."""
        if self.activation not in fixed_point.ACTIVATION_LIMITS:
            self.refuse("its fused activation is no ReLU")
        dtype = self.file.dtype(self.output)
        if dtype == "float32":
            return fixed_point.ACTIVATION_LIMITS[self.activation]
        if self.activation == "NONE":
            return np.iinfo(dtype).min, np.iinfo(dtype).max
        return fixed_point.limits(self.activation, self.quant(self.output))

    def run(self, kernel: str, *arguments: Any, **words: str) -> None:
        """Calls a kernel with `arguments`, and then the output. `words` fill in a template."""
        section, file = self.program.section, f"targets/reference/kernels/{kernel}"
        name = section.instantiate(file, words) if words else section.include(file)
        self.program.call(name, *arguments, self.program.pointer(self.output))
