"""What every source of labelled examples provides, and the source for `tf.data`."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from lingvo_lite import hyperparams
from lingvo_lite.hyperparams.checks import Checked, is_whole

_SHUFFLE_BUFFER = 10_000


@dataclasses.dataclass(frozen=True)
class Splits:
    """Unbatched `(float32 input, class index)` pairs. `train` is reshuffled in every epoch."""

    train: tf.data.Dataset
    test: tf.data.Dataset
    train_size: int
    classes: list[str]

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return tuple(self.train.element_spec[0].shape)


class Data(Checked):
    """A source of examples for classification."""

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("shift", (0, 0), "In training, move inputs by up to this along their first axes.")
        p.Define("flip", False, "In training, mirror half of the inputs along their second axis.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        self.params = params
        holds = isinstance(params.shift, tuple | list) and all(is_whole(n, 0) for n in params.shift)
        self._require(holds, "shift", "must be a count of positions for each axis, like (2, 2).")
        self._require_flags("flip")

    def load(self, seed: int = 0) -> Splits:
        """Reads the data. `seed` decides the order of the training examples."""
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

    def _from_arrays(self, x: np.ndarray, labels: Any, is_test: np.ndarray, seed: int) -> Splits:
        """Returns the splits of examples in memory. uint8 inputs are scaled to 0..1."""
        names, y = np.unique(labels, return_inverse=True)
        if names.dtype.kind in "iu" and names[0] >= 0 and names[-1] < max(len(y), 1 << 16):
            names, y = np.arange(int(names[-1]) + 1), np.asarray(labels)  # Keep the user's indices.
        if len(names) < 2 or is_test.all() or not is_test.any():
            self._fail(
                f"found {len(names)} classes, with {(~is_test).sum()} examples to train on and "
                f"{is_test.sum()} to test on. Two classes and some of each are needed."
            )
        if x.dtype.kind not in "biuf" or not np.isfinite(x).all():
            self._fail(f"the inputs ({x.dtype}) must all be finite numbers. Remove the others.")
        divisor = 255.0 if x.dtype == np.uint8 else 1.0
        inputs, indices = tf.constant(x), tf.constant(y, tf.int32)

        def example(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.cast(inputs[index], tf.float32) / divisor, indices[index]

        train, test = (
            tf.data.Dataset.from_tensor_slices(np.flatnonzero(m)) for m in (~is_test, is_test)
        )
        train = train.shuffle(len(train), seed)
        return Splits(train.map(example), test.map(example), len(train), list(map(str, names)))


def define_test_share(p: hyperparams.Params) -> None:
    p.Define("test_share", 0.2, "Share of each class that is held out, unless the data says which.")


def hold_out(labels: Any, share: float) -> np.ndarray:
    """Marks `share` of each class as test examples, the same ones in every run."""
    is_test, rng = np.zeros(len(labels), bool), np.random.default_rng(0)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(np.asarray(labels) == label))
        is_test[members[: round(share * len(members))]] = True
    return is_test


class Datasets(Data):
    """Two finite `tf.data.Dataset`s of `(input, class index)`, batched or not."""

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("train", None, "The data set to train on.")
        p.Define("test", None, "The data set to test on.")
        return p

    def load(self, seed: int = 0) -> Splits:
        train, test = self._examples("train"), self._examples("test")
        labels = [[y.numpy() for _, y in part.batch(1024)] for part in (train, test)]
        self._require(labels[0], "train", "is empty.")
        self._require(labels[1], "test", "is empty.")
        found = np.concatenate(labels[0] + labels[1])
        self._require(found.min() >= 0, "train", f"has the label {found.min()}. Count from 0.")
        classes = [str(index) for index in range(found.max() + 1)]
        return Splits(train.shuffle(_SHUFFLE_BUFFER, seed), test, sum(map(len, labels[0])), classes)

    def _examples(self, key: str) -> tf.data.Dataset:
        dataset = self.params.Get(key)
        spec = getattr(dataset, "element_spec", None)
        is_pair = isinstance(spec, tuple) and [type(s) for s in spec] == [tf.TensorSpec] * 2
        rule = "must be a tf.data.Dataset of (input, label), with a whole number as the label."
        self._require(is_pair and spec and spec[1].dtype.is_integer, key, rule)
        is_finite = dataset.cardinality() != tf.data.INFINITE_CARDINALITY
        self._require(is_finite, key, "never ends. Remove repeat(), and set `epochs`.")
        if dataset.element_spec[1].shape.rank:
            dataset = dataset.unbatch()
        return dataset.map(
            lambda x, y: (tf.cast(x, "float32"), tf.cast(tf.reshape(y, []), "int32"))
        )
