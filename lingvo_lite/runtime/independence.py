"""Finds out whether a model treats the rows of a batch one by one."""

from collections.abc import Callable

import numpy as np

from lingvo_lite.interface import Batch


def are_independent(run: Callable[[Batch], Batch], batch: Batch, outputs: Batch) -> bool:
    """Whether a new first row, pushing the others down, leaves their results as they were.

    `batch` has at least two rows, and `outputs` are what `run` gives for it.
    """
    if {x.shape[:1] for x in batch + outputs} != {batch[0].shape[:1]} or not batch[0].ndim:
        return False
    new_rows = [x[-1:] * 2 + 1 if x.dtype.kind == "f" else x[-1:] for x in batch]
    pushed = run([np.concatenate([new, x[:-1]]) for new, x in zip(new_rows, batch, strict=True)])
    for before, after in zip(outputs, pushed, strict=True):
        before, after = before[:-1].astype(np.float64), after[1:].astype(np.float64)
        limit = 1e-4 * np.abs(before).max(initial=0, where=np.isfinite(before))
        if before.shape != after.shape or not np.allclose(before, after, 0, limit, equal_nan=True):
            return False
    return True
