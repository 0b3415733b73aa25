"""Depthwise convolution with small windows, one channel at a time.

A channel's inputs are copied to a padded plane of int16, where neighbours share a word. Its weights
then stay in registers, and one SMLAD does two taps.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from lingvo_lite.codegen.assembly import Assembly
from lingvo_lite.codegen.channels import Channels, requantize
from lingvo_lite.codegen.dsp.requantize import Requantizer
from lingvo_lite.codegen.kernel import Kernel
from lingvo_lite.codegen.layers import Convolution
from lingvo_lite.codegen.portable.plain import function
from lingvo_lite.codegen.section import Section

PLANE, Y, LEFT_SUM, RIGHT_SUM = "r0", "r1", "r2", "r3"
# These are in the order of the stream, so that one instruction loads them all.
WEIGHT_ROWS = ("r4", "r5"), ("r6", "r7"), ("r8", "r9")
BIAS, MULTIPLIER, NEAR, FAR = "r10", "r11", "r12", "lr"
# While the plane is filled, the same registers have other roles.
X, STREAM, COPIED, X_END = "r1", "r2", ("r3", "r4", "r5", "r6"), "r7"
# The words on the stack. From 64 on lie the arguments that did not fit into registers.
FACTORS_AT, ROW_END_AT, X_AT, Y_AT, STREAM_AT, PLANE_AT = 0, 8, 12, 16, 20, 24
INSIDE_AT, PLANE_END_AT = 64, 72
LARGEST_OFFSET, LARGEST_PAIR_OFFSET = 4095, 1020


class DepthwisePlanes(Kernel[Convolution]):
    """A band is cut into strips, whose input rows fit into the plane."""

    computes = Convolution

    def applies(self) -> bool:
        layer, g = self.layer, self.layer.geometry
        window_fits = g.size[0] <= 3 and g.size[1] == 3 and g.dilation[1] == 1 and g.strides[1] <= 2
        offsets_fit = (
            g.spans[0] * self._pitch_bytes <= LARGEST_PAIR_OFFSET
            and 2 * g.out_channels <= LARGEST_OFFSET
        )
        pays = g.out_height * g.out_width >= 4 and self._copied_columns > 0
        return (
            layer.is_depthwise and layer.weight_bits == 8 and window_fits and offsets_fit and pays
        )

    @property
    def scratch_bytes(self) -> int:
        return self._plane_rows(self._strip_rows) * self._pitch_bytes

    @property
    def stack_bytes(self) -> int:
        return 160

    @property
    def least_rows(self) -> int:
        # Rows that two bands share are copied twice.
        return super().least_rows if self.is_frugal else max(super().least_rows, 4)

    @property
    def _pitch_bytes(self) -> int:
        g = self.layer.geometry
        return 4 * math.ceil(((g.out_width - 1) * g.strides[1] + 3) / 2)

    @property
    def _copied_columns(self) -> int:
        g = self.layer.geometry
        return min(g.in_width, self._pitch_bytes // 2 - g.pad_left)

    @property
    def _strip_rows(self) -> int:
        g = self.layer.geometry
        fitting = (1024 // self._pitch_bytes - g.spans[0]) // g.strides[0] + 1
        return min(self.least_rows if self.is_frugal else fitting, g.out_height)

    def _plane_rows(self, out_rows: int) -> int:
        return (out_rows - 1) * self.layer.geometry.strides[0] + self.layer.geometry.spans[0]

    @property
    def _multiplier(self) -> int:
        return self.layer.geometry.out_channels // self.layer.geometry.in_channels

    @functools.cached_property
    def _requantizer(self) -> Requantizer:
        return Requantizer(Channels.of(self.layer))

    def emit(self, section: Section, name: str) -> None:
        g, strip, pitch = self.layer.geometry, self._strip_rows, self._pitch_bytes // 4
        parameters = (
            *("const int8_t *x", "int8_t *y", "const int32_t *stream", "uint32_t *plane"),
            *("uint32_t *inside", "int32_t in_bytes", "uint32_t *plane_end"),
        )
        channels = self._channels().share(section, "depthwise_channels", *parameters)
        calls = ""
        for m in range(self._multiplier):
            stream = section.array(f"{name}_stream", self._stream(m))
            calls += f"""\
    {channels}(x, y + {m}, {stream}, plane, plane + (first - top) * {pitch},
        count * {g.in_row_bytes}, plane + rows * {g.strides[0] * pitch});
"""
        body = f"""\
  uint32_t *plane = (uint32_t *)band->scratch;
  for (int32_t row = 0; row < band->out_rows; row += {strip}) {{
    const int32_t rows = band->out_rows - row < {strip} ? band->out_rows - row : {strip};
    const int32_t top = row * {g.strides[0]} - band->pad_top;
    const int32_t bottom = top + (rows - 1) * {g.strides[0]} + {g.spans[0]};
    const int32_t first = top < 0 ? 0 : top;
    const int32_t count = (bottom < band->in_rows ? bottom : band->in_rows) - first;
    const int8_t *x = band->x + first * {g.in_row_bytes};
    int8_t *y = band->y + row * {g.out_row_bytes};
    /* What no input overwrites is the padding. */
    for (int32_t i = 0; i < (bottom - top) * {pitch}; i++)
      plane[i] = {(self.layer.input_zero_point & 0xFFFF) * 0x10001:#x}u;
{calls}  }}
"""
        section.code(function(name, body), 150 + 40 * self._multiplier)

    def _stream(self, m: int) -> np.ndarray:
        """Returns the words of the `m`th output of each input channel, and then -1.

        A channel begins with 0, its weights, bias and factors. A constant one is 256 + its byte.
        """
        channels, factors, words = self._requantizer.channels, self._requantizer.factors, []
        results = requantize(channels.bias, channels.multipliers, channels.shifts, channels.output)
        for c in range(m, len(results), self._multiplier):
            if channels.is_constant[c]:
                words.append(256 + (results[c] & 255))
            else:
                rows = channels.weights[c][:, [0, 1, 1, 2], 0].astype(np.int8)
                words += [0, *rows.ravel().view(np.int32), channels.bias[c], *factors[c]]
        return np.array([*words, -1]).astype(np.int32)

    def _channels(self) -> Assembly:
        """Returns a function that computes a strip, for every channel in its stream."""
        code = Assembly()
        start, is_special, advance, done = (code.new_label() for _ in range(4))
        code("push {r0-r11, lr}", "sub sp, #12", f"b {start}f")
        code.place(advance)
        code(f"ldrd r0, r1, [sp, #{X_AT}]", "adds r0, #1")
        code.add("r1", "r1", self._multiplier)
        code(f"strd r0, r1, [sp, #{X_AT}]", f"ldr {STREAM}, [sp, #{STREAM_AT}]")
        code.place(start)
        code(f"ldm {STREAM}!, {{{RIGHT_SUM}}}", f"cmp {RIGHT_SUM}, #0", f"bne.w {is_special}f")
        self._fill_plane(code)
        self._load_channel(code)
        self._convolve_plane(code)
        code(f"b.w {advance}b")
        code.place(is_special)
        code(f"bmi {done}f", f"str {STREAM}, [sp, #{STREAM_AT}]")
        self._store_constant(code, RIGHT_SUM)
        code(f"b.w {advance}b")
        code.place(done)
        code("add sp, #28", "pop {r4-r11, pc}")
        return code

    def _along_row(
        self,
        code: Assembly,
        columns: int,
        unrolled: int,
        steps: dict[str, tuple[int, int]],
        write: Callable[[range], None],
    ) -> None:
        """Has `write` emit the code of a row, in a loop if it has more than `unrolled` columns.

        `steps` has the bytes of a column and of a row for each pointer. They move to the next row.
        """
        looped = columns - columns % unrolled if columns > unrolled else 0
        if looped:
            code.add(NEAR, PLANE, looped * steps[PLANE][0])
            code(f"str {NEAR}, [sp, #{ROW_END_AT}]")
            with code.loop():
                write(range(unrolled))
                code(f"ldr {NEAR}, [sp, #{ROW_END_AT}]")
                for pointer, (column_bytes, _) in steps.items():
                    code.add(pointer, pointer, unrolled * column_bytes)
                code(f"cmp {PLANE}, {NEAR}")
        write(range(columns - looped))
        for pointer, (column_bytes, row_bytes) in steps.items():
            code.add(pointer, pointer, row_bytes - looped * column_bytes)

    def _fill_plane(self, code: Assembly) -> None:
        g, filled = self.layer.geometry, code.new_label()

        def copy(columns: range) -> None:
            for first in columns[:: len(COPIED)]:
                batch = list(zip(columns[first:], COPIED, strict=False))
                code(*(f"ldrsb {value}, [{X}, #{j * g.in_channels}]" for j, value in batch))
                code(*(f"strh {value}, [{PLANE}, #{2 * (j + shift)}]" for j, value in batch))

        shift = min(g.pad_left, 7)
        code.comment("The channel's inputs go to the plane, unless all rows are padding.")
        code.roles(plane=PLANE, x=X, stream=STREAM, end_of_x=X_END)
        code(f"ldrd {PLANE}, {X_END}, [sp, #{INSIDE_AT}]", f"ldr {X}, [sp, #{X_AT}]")
        code(f"cmp {X_END}, #0", f"ble {filled}f", f"add {X_END}, {X}")
        code.add(PLANE, PLANE, 2 * (g.pad_left - shift))
        unrolled = min(24, LARGEST_OFFSET // g.in_channels)
        steps = {PLANE: (2, self._pitch_bytes), X: (g.in_channels, g.in_row_bytes)}
        with code.loop():
            self._along_row(code, self._copied_columns, unrolled, steps, copy)
            code(f"cmp {X}, {X_END}")
        code.place(filled)

    def _load_channel(self, code: Assembly) -> None:
        rows = WEIGHT_ROWS[: self.layer.geometry.size[0]]
        factors = [MULTIPLIER, NEAR, FAR][: self._requantizer.factors.shape[1]]
        loaded = [*(front for front, _ in rows), BIAS, *factors]
        code.comment("A row of weights becomes the pairs (w0, w1) and (w1, w2).")
        code(f"ldm {STREAM}!, {{{', '.join(loaded)}}}", f"str {STREAM}, [sp, #{STREAM_AT}]")
        for front, back in rows:
            code(f"sxtb16 {back}, {front}, ror #8", f"sxtb16 {front}, {front}")
        code(f"strd {NEAR}, {FAR}, [sp, #{FACTORS_AT}]")

    def _convolve_plane(self, code: Assembly) -> None:
        g = self.layer.geometry

        def convolve(columns: range) -> None:
            for column in columns[::2]:
                self._two_outputs(code, column, has_right=column + 1 in columns)

        code.roles(plane=PLANE, y=Y, sums=f"{LEFT_SUM}, {RIGHT_SUM}", bias=BIAS)
        code(f"ldr {PLANE}, [sp, #{PLANE_AT}]", f"ldr {Y}, [sp, #{Y_AT}]")
        unrolled = min(8, LARGEST_OFFSET // g.out_channels // 2 * 2)
        steps = {
            PLANE: (2 * g.strides[1], g.strides[0] * self._pitch_bytes),
            Y: (g.out_channels, g.out_row_bytes),
        }
        with code.loop():
            self._along_row(code, g.out_width, unrolled, steps, convolve)
            code(f"ldr {NEAR}, [sp, #{PLANE_END_AT}]", f"cmp {PLANE}, {NEAR}")

    def _two_outputs(self, code: Assembly, column: int, has_right: bool) -> None:
        g = self.layer.geometry
        for row, (front, back) in enumerate(WEIGHT_ROWS[: g.size[0]]):
            at = row * g.dilation[0] * self._pitch_bytes + 2 * column * g.strides[1]
            left, right = (LEFT_SUM, RIGHT_SUM) if row else (BIAS, BIAS)
            code(f"ldrd {NEAR}, {FAR}, [{PLANE}, #{at}]")
            code(f"smlad {LEFT_SUM}, {NEAR}, {front}, {left}")
            code(f"smlabt {LEFT_SUM}, {FAR}, {back}, {LEFT_SUM}")
            if has_right and g.strides[1] == 1:
                code(f"smlatb {RIGHT_SUM}, {NEAR}, {front}, {right}")
                code(f"smlad {RIGHT_SUM}, {FAR}, {back}, {RIGHT_SUM}")
            elif has_right:
                code(f"ldr {NEAR}, [{PLANE}, #{at + 8}]")
                code(f"smlad {RIGHT_SUM}, {FAR}, {front}, {right}")
                code(f"smlabt {RIGHT_SUM}, {NEAR}, {back}, {RIGHT_SUM}")
        factors = [MULTIPLIER, NEAR, FAR][: self._requantizer.factors.shape[1]]
        if FAR in factors:
            code(f"ldrd {NEAR}, {FAR}, [sp, #{FACTORS_AT}]")
        else:
            code(f"ldr {NEAR}, [sp, #{FACTORS_AT}]")
        for j, total in enumerate([LEFT_SUM, RIGHT_SUM][: 1 + has_right], column):
            self._requantizer.emit(code, total, factors)
            code(f"strb {total}, [{Y}, #{j * g.out_channels}]")

    def _store_constant(self, code: Assembly, value: str) -> None:
        g = self.layer.geometry

        def store(columns: range) -> None:
            code(*(f"strb {value}, [{Y}, #{j * g.out_channels}]" for j in columns))

        code.comment("A constant channel is only stored. The plane's pointer counts the pixels.")
        code(f"ldr {PLANE}, [sp, #{PLANE_AT}]", f"ldr {Y}, [sp, #{Y_AT}]")
        code(f"ldr {FAR}, [sp, #{PLANE_END_AT}]")
        steps = {PLANE: (1, g.strides[0] * self._pitch_bytes), Y: (g.out_channels, g.out_row_bytes)}
        with code.loop():
            unrolled = min(8, LARGEST_OFFSET // g.out_channels)
            self._along_row(code, g.out_width, unrolled, steps, store)
            code(f"cmp {PLANE}, {FAR}")
