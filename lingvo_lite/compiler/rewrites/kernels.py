"""Gives kernels that read the same tensor a common window, so they can be added or joined."""

import math
from collections.abc import Sequence

import numpy as np

from lingvo_lite import ops
from lingvo_lite.ir.graph import Node


def aligned(linears: Sequence[ops.Linear], shape: ops.Shape) -> Sequence[ops.Linear] | None:
    """Returns equivalent ops that share one window and one number of groups, or None if none do.

    The kernels are filled up with zeros. All ops must read an input of `shape`, and give outputs
    of the same spatial size.
    """
    if any(isinstance(op, ops.Deconv) for op in linears):
        return None
    rank = max(len(op.window.size) if isinstance(op, ops.Conv) else 0 for op in linears)
    convs = [_as_conv(op, rank) for op in linears]
    pads = [found for conv in convs if (found := conv.window.pads_for(shape)) is not None]
    if len(pads) < len(convs) or len({conv.window.strides for conv in convs}) > 1:
        return None
    sizes, dilation, common_pads, places = [], [], [], []
    for axis in range(rank):
        # These are the input positions that each kernel reads for the first output position.
        offsets = [
            np.arange(conv.window.size[axis]) * conv.window.dilation[axis] - pad[axis][0]
            for conv, pad in zip(convs, pads, strict=True)
        ]
        every = np.concatenate(offsets)
        first, last = int(every.min()), int(every.max())
        dilation.append(math.gcd(*(every - first)) or 1)
        sizes.append((last - first) // dilation[-1] + 1)
        common_pads.append((-first, pads[0][axis][1] + last - offsets[0][-1]))
        places.append([(own - first) // dilation[-1] for own in offsets])
    groups = math.gcd(*(conv.groups for conv in convs))
    window = ops.Window.of(sizes, convs[0].window.strides, dilation, common_pads)
    results = []
    for index, conv in enumerate(convs):
        taps = _regrouped(conv, groups)
        kernel = np.zeros((*sizes, *taps.shape[-2:]), np.float32)
        kernel[np.ix_(*(along[index] for along in places))] = taps
        results.append(conv.replace(kernel=kernel, window=window, groups=groups))
    if rank:
        return results
    if not any(isinstance(op, ops.Dense) for op in linears):
        return list(linears)
    return [ops.Dense(kernel=op.kernel, bias=op.bias, activation=op.activation) for op in results]


def _as_conv(op: ops.Linear, rank: int) -> ops.Conv:
    if isinstance(op, ops.Conv):
        return op
    return ops.Conv(
        kernel=op.kernel.reshape(*(1,) * rank, -1, op.channels),
        bias=op.bias,
        activation=op.activation,
        window=ops.Window.of((1,) * rank),
        groups=1 if op.is_dense else op.channels,
    )


def _regrouped(conv: ops.Conv, groups: int) -> np.ndarray:
    """Returns the kernel that does the same with fewer groups, with zeros for the new links."""
    merged, inputs = conv.groups // groups, conv.kernel.shape[-2]
    place_of_output = np.arange(conv.channels) // (conv.channels // conv.groups) % merged
    reads = np.arange(inputs * merged)[:, None] // inputs == place_of_output
    return np.asarray(np.concatenate([conv.kernel] * merged, -2) * reads)


def keep_frozen(merged: Node, other: Node | None) -> None:
    """Gives a kernel that has taken in a frozen one the training rules of that."""
    weight = other.source.weights.get("w") if other and other.source else None
    if other and weight is not None and not weight.trainable:
        merged.source = other.source
