"""Holds what the converter made of each unknown layer to that layer itself."""

from typing import NoReturn

import numpy as np
import tensorflow as tf

from lingvo_lite.common.errors import UserError
from lingvo_lite.common.nests import Batch, fits
from lingvo_lite.ir.graph import Graph, Node
from lingvo_lite.ops.fake_quant import rounding
from lingvo_lite.ops.opaque import Opaque
from lingvo_lite.runtime.runner import LoadedFile

_SHARE_OF_PEAK = 1e-2
# Where a layer rounds or compares, float noise sends a few values the other way.
_SHARE_OF_PLACES = 0.02


def check_conversions(graph: Graph, batch: Batch) -> None:
    """Raises for the first unknown layer that computes something else once it is converted."""

    def compute(node: Node, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        results: list[tf.Tensor] = tf.nest.flatten(node.op(*inputs))
        if unknown := node.as_a(Opaque):
            _compare(unknown, list(map(np.asarray, inputs)), list(map(np.asarray, results)))
        return results

    if any(graph.each(Opaque)):
        with rounding(False):
            graph.run(batch, compute)


def _compare(node: Node[Opaque], inputs: Batch, wanted: Batch) -> None:
    for shapes, file in node.op.conversions.items():
        pairs = zip(inputs, shapes, strict=True)
        if not all(fits((1, *x.shape), (1, *shape)) for x, shape in pairs):
            continue
        engine = LoadedFile(file.to_bytes(), f"layer {node.name!r}", time_limit="auto").engine
        for got, want in zip(engine(inputs), wanted, strict=True):
            if got.size != want.size:
                _refuse(node, f"has the shape {got.shape} in place of {want.shape}")
            peak = np.abs(want).max(initial=0, where=np.isfinite(want))
            got, want = (np.nan_to_num(x.ravel(), nan=np.nan) for x in (got, want))
            wrong = ~np.isclose(got, want, 0, _SHARE_OF_PEAK * peak, equal_nan=True)
            if wrong.sum() > max(_SHARE_OF_PLACES * want.size, want.size > 16):
                gap = np.abs(got[wrong].astype(complex) - want[wrong]).max()
                _refuse(node, f"is off by {gap / (peak or 1):.3g} of its largest result")


def _refuse(node: Node, fault: str) -> NoReturn:
    raise UserError(
        f"Once converted, layer {node.name!r} {fault}. No file was written. Check that the layer "
        "is not random and does the same inside a tf.function, or replace it."
    )
