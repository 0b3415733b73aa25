"""What a caller sees of the generated code: its functions, their arguments, and the header."""

from typing import NamedTuple

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.c99.c_text import wrapped
from lingvo_lite.codegen.emit.micro_header import port_macros
from lingvo_lite.codegen.keywords.listen import Listening
from lingvo_lite.common.names import UniqueNames
from lingvo_lite.sound.record import SoundRecord
from lingvo_lite.tflite.builtin_graph import BuiltinGraph
from lingvo_lite.tflite.ports import Port
from lingvo_lite.tflite.summary import Summary

_TEXT = """\
/* A real value is SCALE * (stored - ZERO_POINT). */
#ifndef {macro}_H_
#define {macro}_H_

#include <stdint.h>

/* All static memory, without the arrays that {name}_run is given. */
#define {macro}_RAM_BYTES {static_bytes}

/* An upper estimate of its stack, on a Cortex-M at -O2. */
#define {macro}_STACK_BYTES {stack_bytes}

{ports}
#ifdef __cplusplus
extern "C" {{
#endif

/* The arrays have their channels last, and must not overlap. Not reentrant. */
{signature};
{reset}{listening}
#ifdef __cplusplus
}}
#endif

#endif
"""


class Argument(NamedTuple):
    pointer: str
    port: Port


class Header:
    """The states of a streaming model are not arguments, since the code keeps them itself."""

    def __init__(
        self, model: BuiltinGraph, name: str, states: int, record: SoundRecord | None
    ) -> None:
        self.name, self.states = name, states
        self.is_streaming = "stream" in model.metadata or states > 0
        unique, self.summary = UniqueNames(), Summary.of(model)
        self.inputs, self.outputs = (
            [
                Argument(unique.claim(f"{side}_{c_text.identifier(port.name)}"), port)
                for port in ports[: -model.states or None]
            ]
            for side, ports in (("in", self.summary.inputs), ("out", self.summary.outputs))
        )
        self.listening = None
        if record:
            features, logits = self.inputs[0].port, self.outputs[0].port
            self.listening = Listening(record, name, features, logits, self.is_streaming)
        self.has_reset = self.is_streaming or bool(self.listening)

    @property
    def signature(self) -> str:
        arguments = [
            f"{qualifier}{c_text.TYPES[port.stored_dtype]} *{pointer}"
            for qualifier, side in (("const ", self.inputs), ("", self.outputs))
            for pointer, port in side
        ]
        return wrapped(f"void {self.name}_run({', '.join(arguments)})")

    def text(self, static_bytes: int, stack_bytes: int) -> str:
        macros = [
            port_macros(f"{self.name}_{label}{index}", argument.port)
            for label, side in (("input", self.inputs), ("output", self.outputs))
            for index, argument in enumerate(side)
        ]
        return _TEXT.format(
            name=self.name,
            macro=self.name.upper(),
            static_bytes=static_bytes,
            stack_bytes=stack_bytes,
            ports="\n".join(macros),
            signature=self.signature,
            reset=f"\n/* Starts a new clip. */\nvoid {self.name}_reset(void);\n" * self.has_reset,
            listening=self.listening.declarations() if self.listening else "",
        )
