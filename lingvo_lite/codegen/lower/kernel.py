"""What a family of kernels provides."""

import dataclasses
import functools
import math
from typing import ClassVar, Generic, TypeVar

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.channels import Channels
from lingvo_lite.codegen.lower.layers import Convolution, Layer

LayerT = TypeVar("LayerT", bound=Layer, covariant=True)


@dataclasses.dataclass(frozen=True)
class Kernel(Generic[LayerT]):
    """The code for one layer: `static void <name>(const struct band *band)`.

    `emit/band.c` describes a band. The function may be given any number of output rows, from one
    to all. It reads only the band's input rows and writes only its output rows, and the two do not
    overlap unless the layer says that they may. Both are aligned only as their elements are.
    Scratch memory is aligned to 4 bytes, and keeps nothing from one band to the next.

    Attributes:
        layer: What it computes.
        is_frugal: Whether the user asked for the least RAM. Bands then have `least_rows` rows.
    """

    layer: LayerT
    is_frugal: bool

    computes: ClassVar[type[Layer]]
    dtypes: ClassVar[tuple[str, ...]] = ("int8",)
    takes_spacing: ClassVar[bool] = False
    """Whether it computes transposed convolutions too."""
    frugal_pixels: ClassVar[int] = 8
    """The fewest output pixels in a band that are worth a call, if RAM counts most."""

    @classmethod
    def takes(cls, layer: Layer) -> bool:
        g = layer.geometry
        is_of_kind = isinstance(layer, cls.computes) and g.dtype in cls.dtypes
        return is_of_kind and (cls.takes_spacing or g.spacing == (1, 1))

    def applies(self) -> bool:
        """Whether it gives exactly Micro's bytes for this layer. If not, the next one is asked."""
        return True

    @property
    def scratch_bytes(self) -> int:
        return 0

    @property
    def stack_bytes(self) -> int:
        """An upper bound, with all that it calls."""
        return 160

    @property
    def least_rows(self) -> int:
        """The fewest output rows in a band that still run at a fair speed."""
        pixels = self.frugal_pixels if self.is_frugal else 32
        return math.ceil(pixels / self.layer.geometry.out_width)

    def emit(self, section: Section, name: str) -> None:
        """Adds the function `name` to `section`, with its weights."""
        raise NotImplementedError


class ConvolutionKernel(Kernel[Convolution]):
    computes = Convolution

    @functools.cached_property
    def channels(self) -> Channels:
        """The numbers of an int8 layer, in the form that fast kernels want."""
        return Channels.of(self.layer)


def function(name: str, body: str) -> str:
    return f"static void {name}(const struct band *band) {{\n{body}}}\n"
