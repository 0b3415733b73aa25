"""Turns an experiment's `class_weights` into a weight for each output."""

import math
import numbers
from typing import Any, NoReturn

import numpy as np

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.data.division import TRAIN
from lingvo_lite.hyperparams.checks import is_whole
from lingvo_lite.training.sources.splits import Splits


def resolve(given: Any, splits: Splits) -> np.ndarray | None:
    """Returns the weights that "balanced" or a dict asks for, and None if none are given."""

    def fail(problem: str) -> NoReturn:
        raise UserError(f"Experiment: class_weights={given!r:.200} {problem}")

    if given is None or (isinstance(given, str | dict) and not given):
        return None
    if splits.task == "values":
        fail("needs classes, but the data has task='values'. Leave it out.")
    if isinstance(given, str) and given == "balanced":
        return None if splits.is_balanced else _balanced(splits)
    if not isinstance(given, dict):
        fail(f"must be 'balanced', or a dict such as {{{splits.classes[0]!r}: 2.0}}.")
    weights = np.ones(len(splits.classes), np.float32)
    for key, weight in given.items():
        # As in Keras, a whole number is the index of a class.
        is_index = is_whole(key, 0) and key < len(weights)
        if not is_index and key not in splits.classes:
            fail(f"has {key!r}, which is no class. {wording.suggest(str(key), splits.classes)}")
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            fail(f"gives {key!r} the weight {weight!r}. Give a number from 0 up.")
        weights[key if is_index else splits.classes.index(key)] = weight
    if not weights.any():
        fail("leaves nothing to learn from. Give some class a weight above 0.")
    return weights


def _balanced(splits: Splits) -> np.ndarray:
    """Gives all classes the same total weight, or a label's presence the same as its absence."""
    counts, size = np.array(splits.counts[TRAIN]), splits.train_size
    totals = size - counts if splits.task == "labels" else size / np.count_nonzero(counts)
    weights = totals / np.maximum(counts, 1)
    return np.where((counts > 0) & (weights > 0), weights, 1).astype(np.float32)
