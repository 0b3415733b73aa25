"""Collects the C for a model, one op after the other."""

import dataclasses
import math
import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from lingvo_lite import c_text
from lingvo_lite.codegen import fixed_point
from lingvo_lite.codegen.memory import Memory
from lingvo_lite.codegen.section import Section
from lingvo_lite.interface import UniqueNames
from lingvo_lite.tflite import enums
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.quant_params import QuantParams

_BYTES_A_STATEMENT = 40

EMITTERS: dict[str, Callable[["Step"], None]] = {}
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


def braced(value: Any) -> str:
    """Returns a C initializer for numbers, and for sequences and dicts of them."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'.{key}={braced(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"{{{', '.join(map(braced, value))}}}"
    return value if isinstance(value, str) else c_text.number(value)


def wrapped(text: str, indent: str = "") -> str:
    """Breaks a long line at its spaces, but not inside a compound literal."""
    options: Any = {"break_long_words": False, "break_on_hyphens": False}
    text = re.sub(r"\(struct [^}]*}", lambda literal: literal[0].replace(" ", "\0"), text)
    lines = textwrap.fill(
        text, 100, initial_indent=indent, subsequent_indent=indent + "    ", **options
    )
    return lines.replace("\0", " ")


@dataclasses.dataclass
class Program:
    file: ModelFile
    memory: Memory
    section: Section = dataclasses.field(default_factory=Section)
    statements: list[str] = dataclasses.field(default_factory=list)
    scratch: dict[str, tuple[str, int]] = dataclasses.field(default_factory=dict)
    """The type and length of each array that kernels work in."""
    names: UniqueNames = dataclasses.field(default_factory=UniqueNames)

    def use(self, kernel: str) -> str:
        return self.section.include(kernel)

    def pointer(self, tensor: int) -> str:
        buffer = self.memory.buffers.get(tensor)
        if buffer is None:
            return self.array(f"constant_{tensor}", self.file.constant(tensor))
        if buffer.pointer:
            return buffer.pointer
        if self.file.dtype(tensor) == "float32":
            return f"arena.tensors.floats + {buffer.offset // 4}"
        return f"arena.tensors.bytes + {buffer.offset}"

    def array(self, name: str, values: np.ndarray) -> str:
        return self.section.array(name, values)

    def statement(self, text: str, indent: int = 2) -> None:
        self.statements.append(wrapped(text, " " * indent))
        self.section.code_bytes += _BYTES_A_STATEMENT

    def call(self, function: str, *arguments: Any) -> None:
        self.statement(f"{function}({', '.join(map(braced, arguments))});")


class Step:
    """One op of the file, with what its emitter needs."""

    def __init__(self, program: Program, operator: Any, place: int, layer: str) -> None:
        self.program, self.file, self._layer = program, program.file, layer
        self.name, self.options = self.file.op_name(operator), operator.builtinOptions
        self.inputs, self.outputs = operator.inputs, operator.outputs
        self.input, self.output = self.inputs[self.name == "SPLIT"], self.outputs[0]
        self.is_float = self.file.dtype(self.input) == "float32"
        self._prefix = prefix_of(place, layer)

    def refuse(self, reason: str) -> NoReturn:
        raise ValueError(
            f"{self.file.source}: {self.name} in layer {self._layer!r} cannot be written as C: "
            f"{reason}. Change that layer, or run the file on TFLite Micro."
        )

    def count(self, tensor: int) -> int:
        return math.prod(self.file.shape(tensor))

    def quant(self, tensor: int) -> QuantParams:
        return self.file.quant(tensor) or self.refuse("one of its integer tensors has no scale")

    def constant(self, position: int) -> Any:
        value = self.file.constant(self.inputs[position])
        return self.refuse(f"its input {position} is no constant") if value is None else value

    def pointers(self, tensors: Iterable[int]) -> list[str]:
        return list(map(self.program.pointer, tensors))

    def array(self, role: str, values: np.ndarray) -> str:
        return self.program.array(f"{self._prefix}_{role}", values)

    def struct(self, kind: str, value: Any) -> str:
        """Defines a struct, or an array of them for a list, and returns a pointer."""
        name, is_array = self.program.names.claim(f"{self._prefix}_{kind}"), isinstance(value, list)
        text = f"static const struct {kind} {name}{'[]' * is_array} = {braced(value)};"
        self.program.section.code(wrapped(text) + "\n", 4 * (1 + text.count(",")))
        return name if is_array else f"&{name}"

    def scratch(self, name: str, dtype: str, count: int) -> str:
        self.program.scratch[name] = max((dtype, count), self.program.scratch.get(name, (dtype, 0)))
        return f"arena.{name}"

    def limits(self) -> list[Any]:
        """Returns the arguments that stand for the fused activation."""
        fused = enums.FUSED_ACTIVATIONS[getattr(self.options, "fusedActivationFunction", 0)]
        if fused not in fixed_point.ACTIVATION_LIMITS:
            self.refuse("its fused activation is no ReLU")
        if self.is_float:
            return list(fixed_point.ACTIVATION_LIMITS[fused])
        quant = self.quant(self.output)
        fields = [quant.zero_point, *fixed_point.limits(fused, quant)]
        return [f"(struct output_range){braced(fields)}"]

    def run(self, kernel: str, *arguments: Any) -> None:
        """Calls a kernel with `arguments`, and then the output."""
        self.program.call(self.program.use(kernel), *arguments, self.program.pointer(self.output))
