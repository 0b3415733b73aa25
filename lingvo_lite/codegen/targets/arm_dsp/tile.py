"""Multiplies the patches of one to three pixels by a group's filters, two filters at a time."""

from collections.abc import Iterator, Sequence

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.targets.arm_dsp.filter_pairs import FilterPairs, Packing
from lingvo_lite.codegen.targets.thumb2 import Assembly

PATCHES, WEIGHTS, OUTPUT = "r0", "r1", "r2"
_OTHERS = [*(f"r{n}" for n in range(3, 13)), "lr"]
_PATCHES_END, _OUTPUT_END = "[sp]", "[sp, #4]"
_UNSCALING = {
    Packing.BYTES: "",
    Packing.MIXED: ", asr #8",
    Packing.NIBBLES: ", asr #4",
    Packing.TOP_NIBBLES: ", asr #12",
}
STACK_BYTES = 48


def most_pixels(packing: Packing) -> int:
    """Returns how many pixels have room in the registers. TOP_NIBBLES needs one for a mask."""
    return 2 if packing is Packing.TOP_NIBBLES else 3


class Tile:
    """Writes `void tile(const void *patches, const int32_t *weights, int8_t *y)`.

    Args:
        pairs: The filters.
        pixels: How many it computes.
        lanes: How many patches are interleaved, as `patches.Gatherer` writes them. With 0, it
            reads one pixel's bytes straight from the input, in which they are a multiple of four.
    """

    def __init__(self, pairs: FilterPairs, pixels: int, lanes: int) -> None:
        self._pairs, self._pixels, self._lanes = pairs, pixels, lanes
        self._code = Assembly()
        self._free, sums = _OTHERS[: -2 * pixels], _OTHERS[-2 * pixels :]
        self._sums = sums[:pixels], sums[pixels:]
        self._mask = self._free.pop() if pairs.packing is Packing.TOP_NIBBLES else None
        count = 3 if pixels == 3 else 4
        self._inputs, self._packed = self._free[:count], self._free[count:]
        self._unpacked = "" if pairs.packing is Packing.MIXED else self._packed.pop()
        self._packed = self._packed[:4]
        self._step_bytes = 4 * lanes or 2

    def share(self, section: Section) -> str:
        code, pairs = self._code, self._pairs
        code.roles(patches=PATCHES, weights=WEIGHTS, output=OUTPUT)
        code.roles(first_sums=", ".join(self._sums[0]), second_sums=", ".join(self._sums[1]))
        code.comment("The stack holds the ends of the patches and of the first pixel's output.")
        code.add("r3", PATCHES, pairs.steps * self._step_bytes)
        code.add("r12", OUTPUT, pairs.filters)
        code("push {r4-r11, lr}", "strd r3, r12, [sp, #-12]!")
        if self._mask:
            code(f"mov {self._mask}, #0xF000F000")
        done = code.new_label()
        with code.loop():
            self._accumulate()
            code.add(PATCHES, PATCHES, -pairs.steps * self._step_bytes)
            self._finish(done)
            self._compare(OUTPUT, _OUTPUT_END)
        code.place(done)
        code("add sp, #12", "pop {r4-r11, pc}")
        parameters = "const void *patches", "const int32_t *weights", "int8_t *y"
        return code.share(section, f"tile_of_{self._pixels}", *parameters)

    def _accumulate(self) -> None:
        """Unrolls the first steps, which start the sums, and loops over the rest."""
        steps, is_remainder = self._pairs.steps, self._pixels < self._lanes
        # Eight steps keep a tile of several pixels within a code cache of 1 KB, as an STM32 has.
        unrolled = 32 if self._pixels == 1 and not is_remainder else 8
        head = steps if steps <= 2 * unrolled else steps % unrolled or unrolled
        self._steps(head, is_first=True)
        if head < steps:
            with self._code.loop():
                self._steps(unrolled, is_first=False)
                self._compare(PATCHES, _PATCHES_END)

    def _steps(self, count: int, is_first: bool) -> None:
        code, bias = self._code, None
        if is_first and self._pairs.packing is Packing.MIXED:
            code.comment("All sums start from the first filter's bias.")
            bias = self._sums[0][-1]
            code(f"ldr {bias}, [{WEIGHTS}], #4")
        code.comment(f"Each of these {count} steps multiplies two values of each patch.")
        weights, inputs = self._weight_registers(count), self._input_registers(count)
        for step in range(count):
            values = [next(inputs) for _ in range(self._pixels)]
            # The register that holds the bias is the last to be overwritten.
            for sums in reversed(self._sums):
                weight = next(weights)
                for total, value in zip(sums, values, strict=True):
                    start = bias if is_first and step == 0 else total
                    operands = f"{total}, {value}, {weight}"
                    code(f"smlad {operands}, {start}" if start else f"smuad {operands}")

    def _weight_registers(self, steps: int) -> Iterator[str]:
        """Yields each step's weights, the second filter's first. It unpacks them when asked."""
        code, packing, unpacked = self._code, self._pairs.packing, self._unpacked
        words = steps * self._pairs.weight_bits // 8
        for word in self._loaded(WEIGHTS, self._packed, words):
            if packing is Packing.TOP_NIBBLES:
                for shift in 0, 8, 4, 12:
                    code(f"and {unpacked}, {self._mask}, {word}, lsl #{shift}")
                    yield unpacked
                continue
            if packing is Packing.NIBBLES:
                for rotation in ", ror #8", "":
                    code(f"sxtb16 {unpacked}, {word}{rotation}")
                    code(f"bic {unpacked}, {unpacked}, #0x000F000F")
                    yield unpacked
                code(f"lsl {word}, {word}, #4", f"and {word}, {word}, #0xF0F0F0F0")
            if packing is Packing.MIXED:
                yield word
            else:
                code(f"sxtb16 {unpacked}, {word}, ror #8")
                yield unpacked
            code(f"sxtb16 {word}, {word}")
            yield word

    def _input_registers(self, steps: int) -> Iterator[str]:
        """Yields each step's values for each pixel. It loads them when asked."""
        code, (even, odd, *_) = self._code, self._inputs
        if self._pixels == self._lanes:
            yield from self._loaded(PATCHES, self._inputs, steps * self._pixels)
        elif self._lanes:
            values = self._inputs[: self._pixels]
            load = f"ldrd {even}, {odd}" if self._pixels == 2 else f"ldr {even}"
            for _step in range(steps):
                code(f"{load}, [{PATCHES}], #{self._step_bytes}")
                yield from values
        else:
            for _word in range(steps // 2):
                code(f"ldr {odd}, [{PATCHES}], #4")
                code(f"sxtb16 {even}, {odd}", f"sxtb16 {odd}, {odd}, ror #8")
                yield from (even, odd)

    def _loaded(self, pointer: str, registers: Sequence[str], count: int) -> Iterator[str]:
        """Yields the next `count` words at `pointer`, which pass through `registers` in turns."""
        for start in range(0, count, len(registers)):
            batch = registers[: count - start]
            if len(batch) == 1:
                self._code(f"ldr {batch[0]}, [{pointer}], #4")
            else:
                self._code(f"ldm {pointer}!, {{{', '.join(batch)}}}")
            yield from batch

    def _finish(self, done: int) -> None:
        code, pairs = self._code, self._pairs
        is_mixed, factor_count = pairs.packing is Packing.MIXED, pairs.requantizer.factors.shape[1]
        if is_mixed:
            code.comment("The mixture less the first sum is 256 times the second sum.")
            code(*(f"sub {b}, {b}, {a}" for a, b in zip(*self._sums, strict=True)))
        counts = [factor_count + (not is_mixed), factor_count + 1]
        is_odd = pairs.filters % 2
        at_once = sum(counts) <= len(self._free) and not is_odd
        numbers = list(self._loaded(WEIGHTS, self._free, sum(counts))) if at_once else []
        for index, (sums, count) in enumerate(zip(self._sums, counts, strict=True)):
            if index and is_odd:
                code.comment("The last pair has only one filter.")
                self._compare(OUTPUT, _OUTPUT_END)
                code(f"beq {done}f")
            numbers = numbers or list(self._loaded(WEIGHTS, self._free, count))
            self._store(sums, numbers[:count], has_bias=count > factor_count)
            del numbers[:count]

    def _store(self, sums: Sequence[str], numbers: Sequence[str], has_bias: bool) -> None:
        code, pairs = self._code, self._pairs
        code.comment("One filter's sums are requantized and stored.")
        for pixel, total in reversed(list(enumerate(sums))):
            if has_bias:
                code(f"add {total}, {numbers[0]}, {total}{_UNSCALING[pairs.packing]}")
            pairs.requantizer.emit(code, total, numbers[1:] if has_bias else numbers)
            offset = pixel * pairs.groups * pairs.filters
            code(f"strb {total}, " + (f"[{OUTPUT}, #{offset}]" if pixel else f"[{OUTPUT}], #1"))

    def _compare(self, pointer: str, end: str) -> None:
        self._code(f"ldr {self._free[0]}, {end}", f"cmp {pointer}, {self._free[0]}")
