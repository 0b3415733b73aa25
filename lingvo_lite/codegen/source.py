"""Puts the source file together: kernels, constants, the arena, and a call for each op."""

import math
import re

import numpy as np

from lingvo_lite import c_text
from lingvo_lite.codegen import elementwise, moves, windows  # noqa: F401  They fill EMITTERS.
from lingvo_lite.codegen.header import Header
from lingvo_lite.codegen.memory import Memory
from lingvo_lite.codegen.program import EMITTERS, IN_PLACE, Program, Step
from lingvo_lite.dumps.folder import stems
from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.ports import ports


def require_kernels(file: ModelFile) -> None:
    names, lacking = file.result_names(), []
    for operator in file.operators:
        computed = [t for t in operator.inputs + operator.outputs if t >= 0 and file.raw(t) is None]
        kinds, op = (
            sorted(set(map(file.dtype, computed)) - {"float32", "int8"}),
            file.op_name(operator),
        )
        if op == "DEQUANTIZE" and file.dtype(operator.inputs[0]) != "int8":
            kinds = [file.dtype(operator.inputs[0])]
        if op not in BUILTINS or not BUILTINS[op].c or kinds:
            op = " ".join([*kinds, op])
            lacking.append(f"{op} in layer {names.get((operator.outputs or [-1])[0], '')!r}")
    if lacking:
        more = f" and {len(lacking) - 8} more" * (len(lacking) > 8)
        raise ValueError(
            f"{file.source} has ops without a C kernel: {', '.join(lacking[:8])}{more}. Export as "
            "float32 or int8, and change such layers, or run the file on TFLite Micro."
        )


class Source:
    """`ram_bytes` is known once `text` has been called."""

    def __init__(self, file: ModelFile, header: Header) -> None:
        self._file, self._header, self._inputs = file, header, ports(file, "inputs")
        self._state_tensors = file.main.inputs[len(header.inputs) :]
        states = [f"arena.state{index}" for index in range(header.states)]
        inputs, outputs = (
            [argument.pointer for argument in side] + states
            for side in (header.inputs, header.outputs)
        )
        self._program = Program(file, Memory(file, inputs, outputs, IN_PLACE))
        self._layers = file.result_names()
        self._stems = stems([*(port.name for port in self._inputs), *self._layers.values()])

    def text(self) -> str:
        file, name = self._file, self._header.name
        program = self._program
        for tensor, port in zip(file.main.inputs, self._inputs, strict=True):
            self._dump(tensor, port.name)
        for place, operator in enumerate(file.operators):
            layer = self._layers[operator.outputs[0]]
            program.statements.append(
                f"\n  {c_text.comment(f'{file.op_name(operator)}: {layer:.70}')}"
            )
            EMITTERS[file.op_name(operator)](Step(program, operator, place, layer))
            for tensor in operator.outputs:
                self._dump(tensor, self._layers[tensor])
        for tensor, pointer in program.memory.copies:
            program.call("memcpy", pointer, program.pointer(tensor), file.byte_size(tensor))
        code = "\n".join(program.kernels.values())
        dump = program.kernels[program.use("dump")]
        start = f"  if (!arena.has_started) {name}_reset();\n" if self._header.states else ""
        start += "".join(f"  (void){pointer};\n" for pointer in self._unread())
        parts = [
            f'/* Written by lingvo_lite. */\n#include "{name}.h"\n',
            "#include <math.h>\n#include <string.h>\n",
            re.sub(r"#include <.*\n\n?", "", code),
            f"#ifdef {name.upper()}_DUMP\n{dump}#define DUMP dump",
            "#else\n#define DUMP(...)\n#endif\n",
            *program.definitions,
            self._arena(),
            self._reset(),
            f"{self._header.signature} {{\n{start}" + "\n".join(program.statements) + "\n}\n",
        ]
        return "\n".join(filter(None, parts))

    def _unread(self) -> list[str]:
        buffers = map(self._program.memory.buffers.__getitem__, self._file.main.inputs)
        return [buffer.pointer or "" for buffer in buffers if buffer.last < 0]

    def _dump(self, tensor: int, layer: str) -> None:
        shape, quant = self._file.shape(tensor), self._file.quant(tensor)
        sizes = [1, 1, math.prod(shape), 1]
        if len(shape) > 2:
            sizes = [shape[0], math.prod(shape[1:-2]), *shape[-2:]]
        scale = (quant.scale, quant.zero_point) if quant else (0, 0)
        path = f'"{self._stems[layer]}.txt"'
        self._program.call("DUMP", path, self._program.pointer(tensor), *scale, *sizes)

    def _members(self) -> list[tuple[str, str, int]]:
        """Returns the name, type and length of each array beside the tensors, the widest first."""
        file = self._file
        members = [(name, *facts) for name, facts in self._program.scratch.items()]
        members += [
            (f"state{index}", file.dtype(tensor), math.prod(file.shape(tensor)))
            for index, tensor in enumerate(self._state_tensors)
        ]
        members += [("has_started", "int8", 0)] * bool(self._header.states)
        return sorted(members, key=lambda member: -np.dtype(member[1]).itemsize)

    @property
    def ram_bytes(self) -> int:
        sizes = [np.dtype(dtype).itemsize * (count or 1) for _, dtype, count in self._members()]
        return self._program.memory.arena_bytes + -(-sum(sizes) // 4) * 4

    def _arena(self) -> str:
        size = self._program.memory.arena_bytes
        lines = [
            f"  union {{ int8_t bytes[{size}]; float floats[{size // 4}]; }} tensors;\n"
        ] * bool(size)
        lines += [
            f"  {c_text.TYPES[dtype]} {name}{f'[{count}]' if count else ''};\n"
            for name, dtype, count in self._members()
        ]
        return f"static struct {{\n{''.join(lines)}}} arena;\n" if lines else ""

    def _reset(self) -> str:
        quants = map(self._file.quant, self._state_tensors)
        lines = [
            f"  memset(arena.state{i}, {q.zero_point if q else 0}, sizeof arena.state{i});\n"
            for i, q in enumerate(quants)
        ]
        lines += ["  arena.has_started = 1;\n"] * bool(lines)
        return (
            f"void {self._header.name}_reset(void) {{\n{''.join(lines)}}}\n"
            if self._header.is_streaming
            else ""
        )
