"""Convolutions and dense layers in int16 or float32. `drivers/tiles.py` describes their tiles."""

import contextlib
from collections.abc import Iterator

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.targets.arm_dsp.wide_tiles import share_float
from lingvo_lite.codegen.targets.arm_helium.results import HAS_FLOAT_VECTORS, Results
from lingvo_lite.codegen.targets.arm_helium.vectors import masked
from lingvo_lite.codegen.targets.drivers.tiles import PARAMETERS, Tile, Tiled
from lingvo_lite.codegen.targets.portable.tiles import in_c
from lingvo_lite.codegen.targets.thumb2 import Assembly


@contextlib.contextmanager
def _repeated(code: Assembly, count: int) -> Iterator[None]:
    """Runs the block `count` times, at least once, in a hardware loop."""
    if count == 1:
        yield
        return
    code.constant("lr", count)
    code("dls lr, lr")
    with code.loop("le lr,"):
        yield


class Int16(Tiled):
    """VMLADAVA multiplies eight taps, and adds them to a register with an even number."""

    dtypes = ("int16",)
    results_type = Results
    tile_pixels, tile_filters, widths = 3, 2, (1, 2, 3, 4, 5, 6)

    def pack(self, blocks: np.ndarray) -> np.ndarray:
        blocks = np.pad(blocks, [(0, 0), (0, 0), (0, -blocks.shape[2] % 8)])
        return blocks.reshape(*blocks.shape[:2], -1, 8).swapaxes(1, 2).flatten().view("<i4")

    def define(self, section: Section, tile: Tile) -> str:
        code, patches = Assembly(), ["r5", "r7", "r11"][: tile.pixels]
        sums = ["r2", "r4", "r6", "r8", "r10", "r12"][: tile.pixels * tile.filters]
        whole, rest = divmod(tile.taps, 8)

        def step(is_first: bool, is_masked: bool) -> None:
            """Loads stand between the products, since the two overlap."""
            for f in range(tile.filters):
                code("vldrb.s16 q3, [r1], #8")
                for p, total in enumerate(sums[f :: tile.filters]):
                    if not f:
                        code(masked(code, f"vldrh.u16 q{p}, [{patches[p]}], #16", is_masked))
                    code(f"vmladav{'' if is_first else 'a'}.s16 {total}, q{p}, q3")

        code.roles(patches=", ".join(patches), weights="r1", blocks="r3", sums=", ".join(sums))
        code.comment("r0 keeps the first patch, and the stack holds where the sums go.")
        code("push {r2, r4-r8, r10, r11, lr}")
        if rest:
            code(f"movs r4, #{rest}", "vctp.16 r4")
        with code.loop():
            for pixel, x in enumerate(patches):
                code.add(x, "r0", pixel * tile.pixel_step)
            if whole:
                step(is_first=True, is_masked=False)
            if whole > 1:
                with _repeated(code, whole - 1):
                    step(is_first=False, is_masked=False)
            if rest:
                step(is_first=not whole, is_masked=True)
            code("ldr r5, [sp]")
            for index, total in enumerate(sums):
                pixel, f = divmod(index, tile.filters)
                code(f"str {total}, [r5, #{4 * (pixel * tile.row + f)}]")
            code(f"adds r5, #{4 * tile.filters}", "str r5, [sp]", "subs r3, #1")
        code("pop {r2, r4-r8, r10, r11, pc}")
        return code.share(section, "int16_tile", *PARAMETERS)


class Float(Tiled):
    """A vector has one tap of four filters, and is multiplied by one value of a patch."""

    dtypes = ("float32",)
    results_type = Results
    tile_pixels, tile_filters, widths = 3, 8, (4, 8, 12, 16, 24)

    def define(self, section: Section, tile: Tile) -> str:
        code, vectors = Assembly(), tile.filters // 4
        patches, values = ["r4", "r5", "r6"][: tile.pixels], ["r7", "r8", "r12"]

        def step(product: str) -> None:
            """Loads stand between the products, since the two overlap."""
            code(f"ldr {values[0]}, [{patches[0]}], #4")
            for v in range(vectors):
                code(f"vldrw.32 q{6 + v % 2}, [r1], #16")
                for p in range(tile.pixels):
                    code(f"{product}.f32 q{p * vectors + v}, q{6 + v % 2}, {values[p]}")
                    if not v and p + 1 < tile.pixels:
                        code(f"ldr {values[p + 1]}, [{patches[p + 1]}], #4")

        code.roles(first_patch="r0", weights="r1", output="r2", blocks="r3")
        code.roles(patches=", ".join(patches))
        code("push {r4-r8, lr}", "vpush {d8-d15}")
        with code.loop():
            for pixel, x in enumerate(patches):
                code.add(x, "r0", pixel * tile.pixel_step)
            step("vmul")
            if tile.taps > 1:
                with _repeated(code, tile.taps - 1):
                    step("vfma")
            for index in range(tile.pixels * vectors):
                pixel, v = divmod(index, vectors)
                code(f"vstrw.32 q{index}, [r2, #{4 * pixel * tile.row + 16 * v}]")
            code(f"adds r2, #{4 * tile.filters}", "subs r3, #1")
        code("vpop {d8-d15}", "pop {r4-r8, pc}")
        return share_float(
            section, "float_tile", code, HAS_FLOAT_VECTORS, in_c(tile, "float32"), PARAMETERS
        )
