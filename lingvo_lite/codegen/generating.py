"""Puts the C files for a model together."""

import dataclasses
import math
import re
from pathlib import Path

import numpy as np

from lingvo_lite import c_text, files
from lingvo_lite.codegen import elementwise, moves, windows  # noqa: F401  They fill EMITTERS.
from lingvo_lite.codegen.memory import Memory
from lingvo_lite.codegen.program import EMITTERS, IN_PLACE, Program, Step, wrapped
from lingvo_lite.codegen.self_test import self_test
from lingvo_lite.dumps.folder import stems
from lingvo_lite.graph.interface import UniqueNames
from lingvo_lite.tflite.c_arrays import port_macros
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.runner import Port, ports


@dataclasses.dataclass(frozen=True)
class Generated:
    """The result of `generate_c`.

    Attributes:
        files: The source, the header and the self-test.
        ram_bytes: The static memory, states included. The caller holds inputs and outputs.
    """

    files: list[str]
    ram_bytes: int


def generate_c(tflite_path: files.PathLike, folder: files.PathLike, name: str = "net") -> Generated:
    """Writes a float32 or int8 TFLite file as C99: `<name>.c`, `<name>.h` and `<name>_test.c`.

    The code needs only the C library, and no heap. Integer results are TFLite Micro's, bit for
    bit, and within one step after softmax, sigmoid or tanh.

    Raises:
        ValueError: Naming the op and its layer, for one that has no kernel here.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
        raise ValueError(f"name={name!r:.80} must be a C identifier that starts with a letter.")
    content, folder = files.read(tflite_path), files.path_of(folder)
    file = ModelFile(content, f"'{tflite_path}'")
    file.require_fixed_sizes("C")
    _require_kernels(file)
    states = file.metadata.get("stream", {}).get("states", 0)
    test = self_test(name, content, file.source, states)  # Running it first validates the file.
    writer = _Writer(file, name, states)
    texts = {f"{name}.c": writer.source(), f"{name}.h": writer.header(), f"{name}_test.c": test}
    for file_name, text in texts.items():
        files.write(Path(folder, file_name), text)
    return Generated([str(Path(folder, file_name)) for file_name in texts], writer.ram_bytes)


def _require_kernels(file: ModelFile) -> None:
    names, lacking = file.result_names(), []
    for operator in file.operators:
        computed = [t for t in operator.inputs + operator.outputs if t >= 0 and file.raw(t) is None]
        kinds, op = (
            sorted(set(map(file.dtype, computed)) - {"float32", "int8"}),
            file.op_name(operator),
        )
        if op == "DEQUANTIZE" and file.dtype(operator.inputs[0]) != "int8":
            kinds = [file.dtype(operator.inputs[0])]
        if op not in EMITTERS or kinds:
            op = " ".join([*kinds, op])
            lacking.append(f"{op} in layer {names.get((operator.outputs or [-1])[0], '')!r}")
    if lacking:
        more = f" and {len(lacking) - 8} more" * (len(lacking) > 8)
        raise ValueError(
            f"{file.source} has ops without a C kernel: {', '.join(lacking[:8])}{more}. Export as "
            "float32 or int8, and change such layers, or run the file on TFLite Micro."
        )


class _Writer:
    def __init__(self, file: ModelFile, name: str, states: int) -> None:
        self._file, self._name, self._states = file, name, states
        self._inputs, self._outputs = (ports(file, side) for side in ("inputs", "outputs"))
        self._state_tensors = file.main.inputs[len(self._inputs) - self._states :]
        unique, kept = UniqueNames(), [f"arena.state{index}" for index in range(self._states)]
        self._pointers = [
            [
                unique.claim(f"{prefix}_{c_text.identifier(p.name)}")
                for p in side[: len(side) - self._states]
            ]
            + kept
            for prefix, side in (("in", self._inputs), ("out", self._outputs))
        ]
        self._program = Program(file, Memory(file, self._pointers[0], self._pointers[1], IN_PLACE))
        self._layers = file.result_names()
        self._stems = stems([*(port.name for port in self._inputs), *self._layers.values()])

    def source(self) -> str:
        file, name = self._file, self._name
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
        start = f"  if (!arena.has_started) {name}_reset();\n" if self._states else ""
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
            f"{self._signature()} {{\n{start}" + "\n".join(program.statements) + "\n}\n",
        ]
        return "\n".join(filter(None, parts))

    def _unread(self) -> list[str]:
        buffers = map(self._program.memory.buffers.__getitem__, self._file.main.inputs)
        return [buffer.pointer or "" for buffer in buffers if buffer.last < 0]

    def _dump(self, tensor: int, layer: str) -> None:
        shape, grid = self._file.shape(tensor), self._file.grid(tensor)
        sizes = [1, 1, math.prod(shape), 1]
        if len(shape) > 2:
            sizes = [shape[0], math.prod(shape[1:-2]), *shape[-2:]]
        scale = (grid.scale, grid.zero_point) if grid else (0, 0)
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
        members += [("has_started", "int8", 0)] * bool(self._states)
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
        grids = map(self._file.grid, self._state_tensors)
        lines = [
            f"  memset(arena.state{i}, {grid.zero_point if grid else 0}, sizeof arena.state{i});\n"
            for i, grid in enumerate(grids)
        ]
        lines += ["  arena.has_started = 1;\n"] * bool(lines)
        return f"void {self._name}_reset(void) {{\n{''.join(lines)}}}\n" if self._is_step else ""

    @property
    def _is_step(self) -> bool:
        return "stream" in self._file.metadata

    def _own_ports(self) -> list[tuple[str, int, str, Port]]:
        """Returns the side, number, pointer and port of each input and output but the states."""
        sides = zip(("input", "output"), self._pointers, (self._inputs, self._outputs), strict=True)
        return [
            (side, index, pointers[index], port)
            for side, pointers, own in sides
            for index, port in enumerate(own[: len(own) - self._states])
        ]

    def _signature(self) -> str:
        arguments = [
            f"{'const ' * (side == 'input')}{c_text.TYPES[port.stored_dtype]} *{pointer}"
            for side, _, pointer, port in self._own_ports()
        ]
        return wrapped(f"void {self._name}_run({', '.join(arguments)})")

    def header(self) -> str:
        name, macro = self._name, self._name.upper()
        macros = [port_macros(f"{name}_{side}{i}", port) for side, i, _, port in self._own_ports()]
        reset = f"\n/* Starts a new clip. */\nvoid {name}_reset(void);\n" * self._is_step
        return f"""/* Written by lingvo_lite. A real value is SCALE * (stored - ZERO_POINT). */
#ifndef {macro}_H_
#define {macro}_H_

#include <stdint.h>

/* All static memory, without the arrays that {name}_run is given. */
#define {macro}_RAM_BYTES {self.ram_bytes}

{chr(10).join(macros)}
#ifdef __cplusplus
extern "C" {{
#endif

/* The arrays have their channels last, and must not overlap. Not reentrant. */
{self._signature()};
{reset}
#ifdef __cplusplus
}}
#endif

#endif
"""
