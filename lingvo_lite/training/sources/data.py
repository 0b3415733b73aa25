"""What every source of labelled examples provides."""

import numbers
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from lingvo_lite import hyperparams
from lingvo_lite.data.division import SPLITS, TEST, TRAIN, VALIDATION
from lingvo_lite.hyperparams.checks import Checked, is_whole
from lingvo_lite.training.sources.splits import Splits, count_classes
from lingvo_lite.training.sources.store import ArrayStore, Store

PIXELS = (0.0, 255.0)
"""The mean and deviation that turn 8-bit pixels into inputs from 0 to 1."""


class Data(Checked):
    """A source of examples and their targets."""

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define(
            "shift",
            (0, 0),
            "In training, move inputs by up to this many positions along their first axes.",
        )
        p.Define("flip", False, "In training, mirror half of the inputs along their second axis.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        self.params = params
        holds = isinstance(params.shift, tuple | list) and all(is_whole(n, 0) for n in params.shift)
        self._require(holds, "shift", "must be a count of positions for each axis, like (2, 2).")
        self._require_flags("flip")

    def load(self, seed: int = 0, validation_share: float = 0.0) -> Splits:
        """Reads the data, and returns its `Splits`.

        Args:
            seed: Decides the order of the training examples. It does not affect the splits.
            validation_share: The share of the training examples that is held out for validation,
                unless the data has validation examples of its own.
        """
        raise NotImplementedError

    def augment(self, batch: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Returns a training batch with each example moved and mirrored at random."""
        count, seeds = tf.shape(batch)[0], tf.random.split(seed, batch.shape.rank)
        for axis, most in enumerate(self.params.shift, 1):
            if most:
                self._require(axis < batch.shape.rank, "shift", "has more axes than the inputs.")
                size = tf.shape(batch)[axis]
                moves = tf.random.stateless_uniform(
                    (count, 1), seeds[axis], -most, most + 1, "int32"
                )
                sources = tf.clip_by_value(tf.range(size) + moves, 0, size - 1)  # Edges repeat.
                moved = tf.gather(batch, sources, axis=axis, batch_dims=1)
                batch = tf.ensure_shape(moved, batch.shape)
        if self.params.flip:
            self._require(batch.shape.rank == 4, "flip", "needs images as inputs.")
            mirrored = tf.random.stateless_uniform((count, 1, 1, 1), seeds[0]) < 0.5
            batch = tf.where(mirrored, batch[:, :, ::-1], batch)
        return batch

    def _shares(self, validation_share: float) -> tuple[float, float]:
        """Returns the checked shares of the test and the validation examples."""
        if not (isinstance(validation_share, numbers.Real) and 0 <= validation_share < 1):
            self._fail(f"validation_share={validation_share!r} must be at least 0 and below 1.")
        if "test_share" not in self.params:
            return 0.0, validation_share
        self._require_number("test_share", 0, 1)
        return self.params.test_share, validation_share

    def _splits(
        self,
        store: ArrayStore | Store,
        targets: np.ndarray,
        classes: list[str],
        split_names: Sequence[str] | np.ndarray,
        seed: int,
        task: str = "class",
    ) -> Splits:
        """Returns the splits of the stored examples, given each one's target and split."""
        members = {split: np.flatnonzero(np.asarray(split_names) == split) for split in SPLITS}
        size, test_size = len(members[TRAIN]), len(members[TEST])
        if task == "class" and len(classes) < 2:
            self._fail(f"found only the classes {classes}. Two or more are needed.")
        if not size or not test_size:
            self._fail(
                f"found {size} examples to train on and {test_size} to test on. Some of each are "
                "needed, and copies stay in one split. Add examples, or change the share that "
                "is held out."
            )
        members = {split: indices for split, indices in members.items() if len(indices)}
        order = {split: tf.data.Dataset.from_tensor_slices(members[split]) for split in members}
        order[TRAIN] = order[TRAIN].shuffle(size, seed)
        constant = tf.constant(targets, tf.int32 if task == "class" else tf.float32)
        pairs = {split: store.pairs(indices, constant) for split, indices in order.items()}
        return Splits(
            pairs[TRAIN],
            pairs[TEST],
            size,
            classes,
            pairs.get(VALIDATION),
            task,
            counts={s: count_classes(targets[members[s]], task, len(classes)) for s in members},
            sizes={split: len(indices) for split, indices in members.items()},
        )


def define_test_share(p: hyperparams.Params) -> None:
    p.Define("test_share", 0.2, "Share of each class that is held out, unless the data says which.")


def define_task(p: hyperparams.Params) -> None:
    p.Define("task", "class", "What to predict: one 'class', several 'labels', or 'values'.")
