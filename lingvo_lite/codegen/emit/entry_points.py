"""Writes the functions that firmware calls, and the memory that they give to the layers."""

from lingvo_lite.codegen.c99.c_text import wrapped
from lingvo_lite.codegen.emit.header import Header

CODE_BYTES = 64
_MEMORY = """\
union arena {{
  int8_t bytes[{size}];
  int32_t words[{words}];
  float floats[{words}];
}};

/* A linker drops what the firmware never uses. */
static union arena own_arena;
{states}
static int suits(const void *arena, size_t bytes) {{
  return arena && bytes >= sizeof(union arena) && (uintptr_t)arena % 4 == 0;
}}

{prototype};
"""
_RUN = """\
{header.signature} {{
{with_own_memory}
}}

{header.signature_with_arena} {{
  if (!suits(arena, arena_bytes)) return -1;
{with_given_memory}
  return 0;
}}
"""


def layers_signature(header: Header) -> str:
    parameters = ["union arena *arena", *header.state_parameters, *header.port_parameters]
    return wrapped(f"static NOINLINE void run_layers({', '.join(parameters)})")


def memory(header: Header, arena_bytes: int) -> str:
    return _MEMORY.format(
        size=arena_bytes,
        words=arena_bytes // 4,
        states=f"static {header.name}_state own_states;\n" if header.states else "",
        prototype=layers_signature(header),
    )


def functions(header: Header) -> list[str]:
    def run(arena: str, state: str) -> str:
        ports = [argument.pointer for argument in (*header.inputs, *header.outputs)]
        arguments = [arena, state, *ports] if header.states else [arena, *ports]
        return wrapped(f"run_layers({', '.join(arguments)});", "  ")

    own, given = run("&own_arena", "&own_states"), run("(union arena *)arena", "state")
    parts = [_RUN.format(header=header, with_own_memory=own, with_given_memory=given)]
    name, resets = header.name, ""
    if header.states:
        parts.append(
            f"void {name}_reset_state({name}_state *state) {{ state->has_started = 0; }}\n"
        )
        resets += "  own_states.has_started = 0;\n"
    if header.listening:
        resets += "  listener.has_started = 0;\n"
    if header.has_reset:
        parts.append(f"void {name}_reset(void) {{\n{resets}}}\n")
    return parts
