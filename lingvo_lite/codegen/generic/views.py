"""Describes two arrays of one shape as the kernels' `struct view`."""

import numpy as np

from lingvo_lite.codegen.program import Step

_AXES = 6


def blank(step: Step, tensor: int) -> np.ndarray:
    """Returns an array like `tensor`, for NumPy to work out offsets and strides on."""
    return np.empty(step.file.shape(tensor), step.file.dtype(tensor))


def view(step: Step, first: np.ndarray, second: np.ndarray, in_bytes: bool = False) -> str:
    unit = 1 if in_bytes else first.itemsize
    axes = [(first.itemsize, 1, 1) if in_bytes else (1, 0, 0)]
    for size, *strides in reversed(
        list(zip(first.shape, first.strides, second.strides, strict=True))
    ):
        (inner, a, b), (next_a, next_b) = axes[0], (stride // unit for stride in strides)
        if (next_a, next_b) == (inner * a, inner * b):
            axes[0] = (inner * size, a, b)
        elif size > 1:
            axes[: inner == 1 and not in_bytes] = [(size, next_a, next_b)]
    if len(axes) > _AXES:
        step.refuse("it moves too many axes")
    return step.struct("view", tuple(zip(*[(1, 0, 0)] * (_AXES - len(axes)), *axes, strict=True)))
