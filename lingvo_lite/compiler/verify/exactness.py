"""Proves that the compiler has changed nothing about the model but its rounding.

The graph of a file still holds its exact weights. Written without any rounding, it must give what
Keras gives. That one comparison covers the tracer, the rewrites, equalization, streaming and
legalization, and only if it fails does `blame` look between the passes.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common.arrays import differing, peak
from lingvo_lite.compiler import passes
from lingvo_lite.compiler.compile import Compiled
from lingvo_lite.compiler.legalize.composites import is_approximated
from lingvo_lite.compiler.legalize.decompose import decompose
from lingvo_lite.compiler.legalize.stage import legalize
from lingvo_lite.compiler.placement.scale_groups import remove_calibration
from lingvo_lite.compiler.to_builtins import to_builtins
from lingvo_lite.ir.graph import Graph, Node
from lingvo_lite.tflite.builtin_graph import BuiltinGraph

_USUAL_SHARE, _LARGEST_SHARE = 1e-3, 1e-2
# Where a layer rounds or compares, float noise sends a few values the other way.
_SHARE_OF_JUMPS = 0.02
# The converter may place the range of a user's fake quantization one step from TensorFlow's.
_SHARE_OF_A_USERS_STEP = 0.04
_JUMPING = ("CEIL", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "ROUND", "SIGN")
# A kernel's taps pass their errors on to each other, so one may be off by more than half a step.
_MOST_STEPS = 1.5


@dataclasses.dataclass(frozen=True)
class FloatLimit:
    """How far float rounding may move a result.

    Attributes:
        share: Of the result's largest magnitude.
        places: The share of the values that may be further off.
    """

    share: float
    places: float

    @classmethod
    def of(cls, compiled: Compiled, tolerance: float | None) -> "FloatLimit":
        """A user's tolerance allows for a model that amplifies rounding, but not for a fault."""
        if rounds_itself(compiled):
            return cls(_SHARE_OF_A_USERS_STEP, _SHARE_OF_JUMPS)
        may_jump = tolerance is not None or any(map(_jumps, compiled.legal.nodes()))
        share = float(np.clip(tolerance or 0, _USUAL_SHARE, _LARGEST_SHARE))
        return cls(share, _SHARE_OF_JUMPS * may_jump)

    def excess(self, got: np.ndarray, want: np.ndarray) -> float:
        """Returns the largest error as a share of the peak, or 0 if rounding explains it."""
        if got.size != want.size:
            return np.inf
        # The converter writes the lowest float for minus infinity.
        got, want = (np.nan_to_num(np.ravel(y), nan=np.nan) * np.float64(1) for y in (got, want))
        is_wrong = differing(got, want, self.share)
        if is_wrong.sum() <= (self.places and max(self.places * want.size, want.size > 16)):
            return 0.0
        gap = np.nan_to_num(np.abs(got[is_wrong] - want[is_wrong]), nan=np.inf).max()
        return float(gap / (peak(want) or 1))

    def largest_excess(self, got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> float:
        return max(map(self.excess, map(np.asarray, got), map(np.asarray, want)))


def rounds_itself(compiled: Compiled) -> bool:
    """Whether a user's layer fake-quantizes, which it then does in every precision."""
    graph = compiled.rewritten
    return not graph.is_quantized and any(tensor.quant for tensor in graph.tensors())


def float_twin(compiled: Compiled) -> BuiltinGraph:
    """Returns the ops of the file, with nothing rounded that Keras does not round."""
    recipe, step, legal = compiled.recipe, compiled.step, compiled.legal
    if rounds_itself(compiled):
        remove_calibration(step := step.copy())
        twin = to_builtins(legalize(step, recipe.in_float(), compiled.target))
    else:
        if recipe.bits and any(map(is_approximated, step.nodes())):
            legal = legalize(step, dataclasses.replace(recipe, approximates=False), compiled.target)
        if any(map(_rounds_bytes, legal.nodes())):  # In integers, its result's scale does that.
            passes.run(legal := legal.copy(), [partial(decompose, is_integer=lambda _: False)])
        twin = to_builtins(legal, "exact")
    twin.metadata = compiled.builtin.metadata
    return twin


def badly_rounded(graph: Graph) -> Node | None:
    """Returns the first kernel whose integers are not those of its weights."""
    for node in graph.each(ops.Linear):
        if (rounded := node.op.rounded) and not rounded.is_fitted:
            errors = (node.op.as_stored().kernel - node.op.kernel).reshape(rounded.steps.shape)
            steps = errors / rounded.quant.scales.max()
            if not np.square(steps).mean(0).max() <= _MOST_STEPS**2:
                return node
    return None


def _rounds_bytes(node: Node) -> bool:
    return isinstance(node.op, ops.Resize) and node.op.rounds


def _jumps(node: Node) -> bool:
    if _rounds_bytes(node):
        return True
    reads_floats = any(x.is_float for x in node.inputs)
    return reads_floats and (node.op.builtin in _JUMPING or not node.output.is_float)
