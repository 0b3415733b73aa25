"""Convolutions and dense layers in int16 or float32. `drivers/tiles.py` describes their tiles."""

from collections.abc import Callable, Sequence

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.targets.arm_dsp.results import Results
from lingvo_lite.codegen.targets.drivers.tiles import PARAMETERS, Tile, Tiled
from lingvo_lite.codegen.targets.portable.tiles import in_c
from lingvo_lite.codegen.targets.thumb2 import Assembly

_HAS_FPU = "defined(__ARM_FP) && (__ARM_FP & 4)"


def share_float(
    section: Section,
    stem: str,
    code: Assembly,
    condition: str,
    plain: tuple[str, int],
    parameters: Sequence[str],
) -> str:
    """Defines a function as `code` for chips that meet `condition`, and as plain C for others."""
    section.include("targets/thumb2")
    text = f"#if {condition}\n{code.function('$NAME', *parameters)}#else\n{plain[0]}#endif\n"
    return section.shared(stem, text, max(code.size + 4, plain[1]))


def _in_rounds(
    code: Assembly, count: int, unrolled: int, steps: Callable[[int], None], end: Callable[[], None]
) -> None:
    """Writes `count` steps, most of them in a loop. `end` sets the flags after each round."""
    if count >= 2 * unrolled:
        with code.loop():
            steps(unrolled)
            end()
        count %= unrolled
    steps(count)


class Int16(Tiled):
    """SMLAD multiplies two taps. A word of weights has those of two filters."""

    dtypes = ("int16",)
    results_type = Results
    tile_pixels, tile_filters, widths = 3, 2, (2, 4, 6)
    longest_step = 2000  # A load reaches 4095 bytes from its pointer.

    def pack(self, blocks: np.ndarray) -> np.ndarray:
        blocks = np.pad(blocks, [(0, 0), (0, 0), (0, blocks.shape[2] % 2)])
        pairs = blocks.reshape(len(blocks), blocks.shape[1] // 2, 2, -1, 2)
        return pairs.transpose(0, 3, 1, 4, 2).flatten().view("<i4")

    def define(self, section: Section, tile: Tile) -> str:
        code, pixels, unrolled = Assembly(), tile.pixels, 8
        values, words = ["r2", "r3", "r4"][:pixels], ["r5", "r3", "r4"][: tile.filters // 2]
        sums = ["r7", "r8", "r10", "r11", "r12", "lr"][: pixels * tile.filters]
        pairs = tile.taps // 2

        def step(load: str, index: int) -> None:
            """Loads with offsets overlap, so the pointers move only after each round."""
            code(
                *(
                    f"{load} {x}, [r0, #{p * tile.pixel_step + 4 * index}]"
                    for p, x in enumerate(values)
                )
            )
            code(*(f"ldr {w}, [r1, #{4 * (index * len(words) + i)}]" for i, w in enumerate(words)))
            for f in range(tile.filters):
                code(f"sxtb16 r6, {words[f // 2]}" + ", ror #8" * (f % 2))
                for x, total in zip(values, sums[f :: tile.filters], strict=True):
                    code(f"smlad {total}, {x}, r6, {total}")

        def steps(count: int) -> None:
            for index in range(count):
                step("ldr", index)
            code.add("r1", "r1", 4 * count * len(words))
            code.add("r0", "r0", 4 * count)

        code.roles(patches="r0", weights="r1", sums=", ".join(sums))
        code.comment("The stack holds where the sums go, the blocks left, and the end of the loop.")
        code("push {r4-r8, r10, r11, lr}")
        code.add("r4", "r0", 4 * (pairs - pairs % unrolled))
        code("push {r2-r5}")
        with code.loop():
            code(*(f"mov {total}, #0" for total in sums))
            _in_rounds(code, pairs, unrolled, steps, lambda: code("ldr r2, [sp, #8]", "cmp r0, r2"))
            if tile.taps % 2:
                step("ldrh", 0)
                code.add("r1", "r1", 4 * len(words))
            code("ldrd r2, r3, [sp]")
            code.add("r0", "r0", -4 * pairs)
            for index, total in enumerate(sums):
                pixel, f = divmod(index, tile.filters)
                code(f"str {total}, [r2, #{4 * (pixel * tile.row + f)}]")
            code(f"adds r2, #{4 * tile.filters}", "subs r3, #1", "strd r2, r3, [sp]")
        code("add sp, #16", "pop {r4-r8, r10, r11, pc}")
        return code.share(section, "int16_tile", *PARAMETERS)


class Float(Tiled):
    """VMUL and VADD take two cycles together, where VFMA takes three."""

    dtypes = ("float32",)
    tile_pixels, tile_filters, widths = 4, 4, (2, 4, 6, 8, 12)

    def define(self, section: Section, tile: Tile) -> str:
        code, filters, unrolled = Assembly(), tile.filters, 4
        patches, count = ["r0", "r4", "r5", "r6"][: tile.pixels], tile.pixels * filters
        first_weight = 30 - filters

        def steps(taps: int) -> None:
            for tap in range(taps):
                code(*(f"vldr s{16 + p}, [{x}, #{4 * tap}]" for p, x in enumerate(patches)))
                code(f"vldm r1!, {{s{first_weight}-s29}}")
                for first in range(0, count, 2):
                    for i in first, first + 1:
                        factors = f"s{16 + i // filters}, s{first_weight + i % filters}"
                        code(f"vmul.f32 s{30 + i % 2}, {factors}")
                    code(*(f"vadd.f32 s{i}, s{i}, s{30 + i % 2}" for i in (first, first + 1)))
            code(*(f"adds {x}, #{4 * taps}" for x in patches if taps))

        code.roles(patches=", ".join(patches), weights="r1", output="r2", blocks="r3", rounds="r7")
        code("push {r4-r7, lr}", "vpush {s16-s31}", "mov lr, #0")
        with code.loop():
            for pixel, x in enumerate(patches[1:], 1):
                code.add(x, "r0", pixel * tile.pixel_step)
            code(*(f"vmov s{i}, lr" for i in range(count)))
            code.constant("r7", tile.taps // unrolled)
            _in_rounds(code, tile.taps, unrolled, steps, lambda: code("subs r7, #1"))
            code.add("r0", "r0", -4 * tile.taps)
            for pixel in range(tile.pixels):
                code.add("r12", "r2", 4 * pixel * tile.row)
                code(f"vstm r12, {{s{pixel * filters}-s{(pixel + 1) * filters - 1}}}")
            code(f"adds r2, #{4 * filters}", "subs r3, #1")
        code("vpop {s16-s31}", "pop {r4-r7, pc}")
        return share_float(section, "float_tile", code, _HAS_FPU, in_c(tile, "float32"), PARAMETERS)
