"""Lays out a kernel's input as the rows of a matrix, so that the kernel becomes a product."""

import numpy as np

from lingvo_lite import ops


def patches(op: ops.Conv | ops.Dense, x: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Returns what each output position reads of `x`, as `[rows, taps, input channels]`.

    Without groups, `patches.reshape(rows, -1) @ kernel.reshape(-1, out)` is the op's linear part.

    Args:
        op: The kernel's op, whose strides, dilation and padding count.
        x: The op's input.
        positions: Flat indices into the output's axes before its channels.
    """
    pixels = x.reshape(-1, x.shape[-1])
    if isinstance(op, ops.Dense):
        return pixels[positions, None]
    window, sizes = op.window, x.shape[1:-1]
    grid = [size or 0 for size in op.output_shape(x.shape)[:-1]]
    example, *places = np.unravel_index(positions, grid)
    taps = np.indices(window.size).reshape(len(sizes), -1)
    index, is_inside = example[:, None], np.ones((len(positions), taps.shape[1]), bool)
    for axis, (front, _) in enumerate(window.pads_for(x.shape) or ()):
        start = places[axis][:, None] * window.strides[axis] - front
        read = start + taps[axis] * window.dilation[axis]
        is_inside &= (read >= 0) & (read < sizes[axis])
        index = index * sizes[axis] + read
    rows: np.ndarray = pixels.take(index, axis=0, mode="clip")
    rows[~is_inside] = 0
    return rows
