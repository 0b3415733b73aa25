"""Finds out whether a model treats each example in a batch independently of the others."""

from collections.abc import Callable

import numpy as np

from lingvo_lite.common.arrays import agree
from lingvo_lite.common.nests import Batch


def are_independent(run: Callable[[Batch], Batch], batch: Batch, outputs: Batch) -> bool:
    """Whether the examples keep their results when a new one is put in front of them.

    `batch` has at least two examples, and `outputs` are what `run` gives for it.
    """
    if {x.shape[:1] for x in batch + outputs} != {batch[0].shape[:1]} or not batch[0].ndim:
        return False
    new_examples = [_another_example(x) for x in batch]
    pairs = zip(new_examples, batch, strict=True)
    pushed = run([np.concatenate([new, x[:-1]]) for new, x in pairs])
    return all(agree(new[1:], old[:-1], 1e-4) for old, new in zip(outputs, pushed, strict=True))


def _another_example(x: np.ndarray) -> np.ndarray:
    """Whole numbers may be indices even in a float array, and a larger one might not exist."""
    if x.dtype.kind != "f":
        return x[-1:]
    return np.where((x == np.round(x)).all(0), x[-1:] // 2, x[-1:] * 2 + 1)
