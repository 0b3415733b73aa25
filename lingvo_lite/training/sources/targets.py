"""Checks that labels fit the task, and turns them into a model's targets."""

from collections.abc import Sequence

import numpy as np

from lingvo_lite.hyperparams.checks import Fail


def encode(parts: Sequence[np.ndarray], task: str, fail: Fail) -> tuple[np.ndarray, list[str]]:
    """Returns the targets of all the parts' examples in one array, and the outputs' names."""
    if not all(part.size for part in parts):
        fail("a split has no examples. Add some, or leave it out.")
    if task == "class":
        labels = np.concatenate([_one_class_each(part, fail) for part in parts])
        names, indices = np.unique(labels, return_inverse=True)
        if names.dtype.kind in "iu" and names[0] >= 0 and names[-1] < max(len(labels), 1 << 16):
            names, indices = np.arange(int(names[-1]) + 1), labels  # Keep the user's indices.
        return indices.astype(np.int32), list(names.astype(str).tolist())
    vectors = [part[:, None] if part.ndim == 1 else part for part in parts]
    for y in vectors:
        if y.ndim != 2 or y.shape[1] != vectors[0].shape[1]:
            fail(f"labels of shape {y.shape} do not fit task={task!r}. Give [examples, outputs].")
        if y.dtype.kind not in "biuf" or not np.isfinite(y).all():
            fail(f"with task={task!r}, the labels ({y.dtype}) must all be finite numbers.")
        if task == "labels" and (wrong := y[~np.isin(y, (0, 1))]).size:
            fail(f"with task='labels', each label must be 0 or 1, and one is {wrong[0]}.")
    return np.concatenate(vectors).astype(np.float32), list(map(str, range(vectors[0].shape[1])))


def strata(targets: np.ndarray) -> np.ndarray:
    """Returns the groups that each give their share to a split: the classes, or else one."""
    return targets if targets.ndim == 1 else np.zeros(len(targets), int)


def _one_class_each(y: np.ndarray, fail: Fail) -> np.ndarray:
    if y.size == len(y):
        y = y.ravel()
    elif y.ndim == 2 and y.dtype.kind in "biuf":
        # Smoothed one-hot vectors sum to 1 too.
        is_one_class = (y >= 0).all(1) & np.isclose(y.sum(1, dtype=float), 1, atol=0.01)
        if not is_one_class.all():
            fail(
                f"the label {y[~is_one_class][0]} is not one-hot. Set task='labels' if several "
                "classes can apply to an example, or task='values' for regression."
            )
        y = y.argmax(-1)
    else:
        fail(f"labels of shape {y.shape} and type {y.dtype} are not one class for each example.")
    if y.dtype.kind == "f" and (wrong := y[~np.isfinite(y) | (y != y.round())]).size:
        fail(f"the label {wrong[0]} is no class. Use indices or names, or set task='values'.")
    return y.astype(int) if y.dtype.kind == "f" else y
