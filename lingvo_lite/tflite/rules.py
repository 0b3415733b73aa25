"""The columns of the table of builtin ops."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import NamedTuple

from lingvo_lite.ir.quant_params import QuantParams

Version = tuple[int, str]
"""An op's version, and the first TFLite release that runs it right."""
OLDEST: Version = (1, "1.5")


class Scaling(enum.Enum):
    """What an op's integer kernel demands of its quantization parameters."""

    NONE = "float only"
    FREE = "any"
    SAME = "same as the input"
    FIXED = "fixed"
    BELOW_ONE = "inputs below 1"


class Weights(NamedTuple):
    """Which inputs are the data, kernel and bias, and the kernel's axis of output channels."""

    data: int
    kernel: int
    bias: int
    axis: int


class KernelUse(NamedTuple):
    """The facts about an integer convolution or dense layer that a port may not support."""

    activation_bits: int
    weight_bits: int
    is_per_channel: bool
    input_channels: int
    groups: int
    rank: int


class PortLimit(NamedTuple):
    """A use of an op that Micro's reference kernels run, but an optimized port does not."""

    ports: str
    description: str
    way_out: str
    applies: Callable[[KernelUse], bool] | None = None
    """Given where the weights decide. A limit on shapes is known to the pass that avoids it."""


@dataclasses.dataclass(frozen=True)
class Builtin:
    """All that the package knows of one builtin op.

    Attributes:
        scaling: The rule for its integer kernels.
        options: The name of its options table in the schema, if it has one.
        float32: Its version on floats.
        int8: Its version on int8 activations, or None if LiteRT has no such kernel.
        int16: The same for int16.
        variants: The versions that particular uses need, by the names in `versions.py`.
        micro: The types of activations for which TFLite Micro has a correct kernel.
        c_only: The types for which `generate_c` has one too, beyond those.
        port_limits: What optimized builds of Micro refuse or get wrong.
        fixed: The scale and zero point of an int8 output, if the op prescribes them.
        weights: Where its kernel and bias are, if it has any.
        interpolates: Whether it shares its input's scale and yet has to round, as a mean does.
        approximation: How far its integer kernels may be off beyond rounding, in int8 steps.
    """

    scaling: Scaling
    options: str | None
    float32: Version
    int8: Version | None = None
    int16: Version | None = None
    variants: Mapping[str, Version] = dataclasses.field(default_factory=dict)
    micro: tuple[str, ...] = ("float32", "int8", "int16")
    c_only: tuple[str, ...] = ()
    port_limits: tuple[PortLimit, ...] = ()
    fixed: tuple[float, int] | None = None
    weights: Weights | None = None
    interpolates: bool = False
    approximation: float = 0

    @property
    def versions(self) -> dict[str, Version]:
        """Its version for each type of activations that LiteRT takes."""
        types = {"float32": self.float32, "int8": self.int8, "int16": self.int16}
        return {name: version for name, version in types.items() if version}

    @property
    def c(self) -> tuple[str, ...]:
        """The types of activations that `generate_c` takes."""
        return self.micro + self.c_only

    def runs(self, dtype: str, target: str) -> bool:
        """Whether the runtime `target` has a kernel for activations of `dtype`."""
        return dtype in (self.micro if target == "micro" else self.versions)

    def fixed_quant(self, bits: int) -> QuantParams | None:
        if self.fixed is None:
            return None
        return QuantParams(*self.fixed) if bits == 8 else QuantParams(1 / 32768, 0, 16)

    def breaks_a_port(self, use: KernelUse) -> bool:
        return any(limit.applies and limit.applies(use) for limit in self.port_limits)
