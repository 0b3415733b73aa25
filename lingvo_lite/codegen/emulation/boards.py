"""The boards of QEMU that run each core's code."""

from typing import NamedTuple


class Board(NamedTuple):
    machine: str
    timer: int
    timer_hz: int
    timer_counts_up: bool
    code: int
    """The address at which the code and the constants go."""
    ram: int
    ram_bytes: int


class Core(NamedTuple):
    board: Board
    flags: str


_MPS2 = Board("mps2-an385", 0x40000000, 25_000_000, False, 0x400, 0x20000000, 4 << 20)
_AN547 = Board("mps3-an547", 0x49302000, 20_000_000, True, 0x60000000, 0x21000000, 4 << 20)

# An M0+ and an M33 have no board of their own here. Their instructions are a part of those of the
# M3 and the M55, and take the same count there.
CORES = {
    "cortex-m0plus": Core(_MPS2, "-mfloat-abi=soft"),
    "cortex-m3": Core(_MPS2, "-mfloat-abi=soft"),
    "cortex-m4": Core(_MPS2._replace(machine="mps2-an386"), "-mfloat-abi=hard -mfpu=fpv4-sp-d16"),
    "cortex-m7": Core(_MPS2._replace(machine="mps2-an500"), "-mfloat-abi=hard -mfpu=fpv5-d16"),
    "cortex-m33": Core(_AN547, "-mfloat-abi=hard"),
    "cortex-m55": Core(_AN547, "-mfloat-abi=hard"),
}
