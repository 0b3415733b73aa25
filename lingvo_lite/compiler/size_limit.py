"""Refuses a model that is too large for a file, before any time is spent on it."""

import math
from collections.abc import Iterator

import numpy as np

from lingvo_lite.common.errors import UserError
from lingvo_lite.ir.graph import Graph
from lingvo_lite.ops.opaque import Opaque
from lingvo_lite.tflite.write import MOST_BYTES, TOO_LARGE

_SAMPLED = 1024


def require_room(graph: Graph) -> None:
    """The limit holds in every precision, since the check writes a float32 twin of the file."""
    size = sum(dict(_weights(graph)).values())
    if size > MOST_BYTES:
        raise UserError(
            f"Model {graph.name!r} has {size:,} bytes of weights in float32, in which every "
            f"precision is checked. {TOO_LARGE}"
        )


def _weights(graph: Graph) -> Iterator[tuple[object, int]]:
    """Yields a key and the bytes of each. Weights that the file may share get the same key."""
    for node in graph.nodes():
        if isinstance(node.op, Opaque):
            for weight in getattr(node.op.operation, "weights", []):
                yield id(weight), 4 * math.prod(weight.shape)
        for x in vars(node.op).values():
            if isinstance(x, np.ndarray):
                yield (x.shape, x.flat[:: x.size // _SAMPLED + 1].tobytes()), x.nbytes
