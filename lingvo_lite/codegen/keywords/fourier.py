"""Plans the Fourier transform of a frame of any length, as passes that work in place."""

import math

import numpy as np

from lingvo_lite.codegen.c99.section import Section


def _odd_factors(number: int) -> list[int]:
    factors = []
    for factor in range(3, number + 1, 2):
        while number % factor == 0:
            factors.append(factor)
            number //= factor
    return factors


def roots(section: Section, turn: int, count: int) -> str:
    """Returns a table of the first `count` roots of unity that divide a circle into `turn`."""
    values = np.exp(-2j * np.pi * np.arange(count) / turn).round(15).astype(np.complex64)
    return section.array(f"roots_of_{turn}", values.view(np.float32))


def quarter_turn(section: Section, turn: int) -> str:
    return roots(section, turn, turn // 4 + 1)


class Fourier:
    """A mixed-radix transform, decimated in time, that ends with the power of each bin.

    An even number of samples is transformed as half as many complex points. The odd radices come
    first, so that the passes of radix 4 need only a quarter turn of roots of unity.

    Example:
        >>> Fourier(400).radices, Fourier(1411).radices
        ([5, 5, 2, 4], [17, 83])
    """

    def __init__(self, length: int) -> None:
        self._length = length
        self.points = length if length % 2 else length // 2
        self._odd = _odd_factors(self.points)
        twos = (self.points // math.prod(self._odd)).bit_length() - 1
        self.radices = self._odd + [2] * (twos % 2) + [4] * (twos // 2)

    @property
    def scratch_bytes(self) -> int:
        return 8 * (self.points + max(self._odd, default=1))

    @property
    def suits_helium(self) -> bool:
        """Whether the length is a power of two, with room for the vectors of `helium_fft.c`."""
        return self._length >= 64 and self._length.bit_count() == 1

    @property
    def places(self) -> np.ndarray:
        """Where each point goes before the first pass: its index, with the digits reversed."""
        order = np.zeros(1, int)
        for radix in self.radices:
            order = np.concatenate([order * radix + offset for offset in range(radix)])
        return np.argsort(order)

    def statements(self, section: Section) -> list[str]:
        """Returns the C that works on `z`, and adds what that needs to `section`."""

        def call(kernel: str, *arguments: object) -> str:
            section.include(f"keywords/{kernel}")
            return f"{kernel}(z, FFT_POINTS, {', '.join(map(str, arguments))});"

        length, odd_part, span = self._length, math.prod(self._odd), 1
        calls = []
        for radix in self.radices:
            if radix == 4:
                quarter = quarter_turn(section, length)
                calls.append(call("fft_radix4", span, quarter, length // (4 * span)))
            elif radix == 2:
                calls.append(call("fft_radix2", span, roots(section, 2 * span, span)))
            else:
                whole = roots(section, odd_part, odd_part)
                calls.append(call("fft_odd", span, radix, whole, odd_part))
            span *= radix
        if length % 2:
            return [*calls, "for (int k = 0; 2 * k < FFT_POINTS; k++) z[k].re = power_of(z[k]);"]
        return [*calls, call("real_power", quarter_turn(section, length))]
