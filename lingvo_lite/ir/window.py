"""The geometry that convolution and pooling share."""

import dataclasses
from collections.abc import Sequence

from lingvo_lite.common.nests import Shape

Pads = tuple[tuple[int, int], ...]


@dataclasses.dataclass(frozen=True)
class Window:
    """A window that slides over the axes between batch and channels."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    pads: Pads | None
    """Zeros before and after each axis. None is TensorFlow's SAME."""

    @classmethod
    def of(
        cls,
        size: Sequence[int],
        strides: Sequence[int] | None = None,
        dilation: Sequence[int] | None = None,
        padding: str | Sequence[Sequence[int]] | None = "VALID",
    ) -> "Window":
        """Returns a window. `padding` is 'SAME', 'VALID' or a pair of counts for each axis."""
        ones = (1,) * len(size)
        if isinstance(padding, str):
            padding = None if padding.upper() == "SAME" else [(0, 0)] * len(size)
        pads = None if padding is None else tuple((int(a), int(b)) for a, b in padding)
        return cls(tuple(size), tuple(strides or ones), tuple(dilation or ones), pads)

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True))

    @property
    def is_valid(self) -> bool:
        """Whether the window never leaves the input."""
        return max(self.spans) == 1 if self.pads is None else not any(map(any, self.pads))

    @property
    def is_pointwise(self) -> bool:
        return self.is_valid and max(self.spans + self.strides) == 1

    @property
    def algorithm(self) -> str:
        """TensorFlow's name for the padding that is left to do after any explicit padding."""
        return "SAME" if self.pads is None else "VALID"

    def pads_for(self, shape: Shape) -> Pads | None:
        """Returns the zeros around an input of `shape`, or None if an unknown size decides."""
        if self.pads is not None:
            return self.pads
        pads = []
        for size, span, stride in zip(shape[1:-1], self.spans, self.strides, strict=True):
            if size is None and stride > 1 and span > 1:
                return None
            total = max(span - 1 - ((size or 1) - 1) % stride, 0)
            pads.append((total // 2, total - total // 2))
        return tuple(pads)

    def equals_same(self, shape: Shape) -> bool:
        """Whether SAME padding gives the same result on an input of `shape`."""
        same = self.with_pads(None)
        ours, theirs = self.pads_for(shape), same.pads_for(shape)
        if ours is None or theirs is None or None in shape[1:-1]:
            return ours == theirs
        fronts_agree = [front for front, _ in ours] == [front for front, _ in theirs]
        return fronts_agree and self.output_shape(shape, 1) == same.output_shape(shape, 1)

    def with_pads(self, pads: Pads | None) -> "Window":
        return dataclasses.replace(self, pads=pads)

    def output_shape(self, shape: Shape, channels: int | None) -> Shape:
        sizes: list[int | None] = []
        for axis, size in enumerate(shape[1:-1]):
            lost = 0 if self.pads is None else self.spans[axis] - 1 - sum(self.pads[axis])
            sizes.append(None if size is None else (size - lost - 1) // self.strides[axis] + 1)
        return (shape[0], *sizes, channels)

    def mixed_axes(self) -> set[int]:
        pads = self.pads or ((0, 0),) * len(self.size)
        per_axis = zip(self.size, self.strides, pads, strict=True)
        return {axis for axis, facts in enumerate(per_axis, 1) if facts != (1, 1, (0, 0))}

    def in_step(self, shape: Shape) -> "Window | None":
        """Returns it without padding in time, or None if an open size decides the other padding."""
        if 1 not in self.mixed_axes():
            return self
        pads = self.pads_for((None, self.strides[0], *shape[2:]))
        return None if pads is None else self.with_pads(((0, 0), *pads[1:]))

    def lifted(self) -> "Window":
        """Returns this 1-D window as a 2-D one over `[batch, 1, time, channels]`."""
        pads = None if self.pads is None else ((0, 0), *self.pads)
        return Window((1, *self.size), (1, *self.strides), (1, *self.dilation), pads)
