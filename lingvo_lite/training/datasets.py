"""Examples that come as `tf.data.Dataset`s."""

import numpy as np
import tensorflow as tf

from lingvo_lite import hyperparams
from lingvo_lite.training import targets
from lingvo_lite.training.data import Data, define_task
from lingvo_lite.training.splits import (
    SPLITS,
    TASKS,
    TEST,
    TRAIN,
    VALIDATION,
    Splits,
    count_classes,
    hold_out,
)

_SHUFFLE_BUFFER = 10_000
_SHUFFLE_BYTES = 256 << 20


def _fingerprint(x: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tf.fingerprint(x[None]), tf.int64)[0]


def _survey(examples: tf.data.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Returns a fingerprint of each input, and the targets, from one pass."""
    batches = list(examples.map(lambda x, y: (_fingerprint(x), y)).batch(1024).as_numpy_iterator())
    if not batches:
        return np.empty(0), np.empty(0)
    return np.concatenate([b[0] for b in batches]), np.concatenate([b[1] for b in batches])


class Datasets(Data):
    """Finite `tf.data.Dataset`s of `(input, target)`, batched or not."""

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("train", None, "The data set to train on.")
        p.Define("validation", None, "The data set to validate on, in place of a share of train.")
        p.Define("test", None, "The data set to test on.")
        define_task(p)
        return p

    def load(self, seed: int = 0, validation_share: float = 0.0) -> Splits:
        self._require_choice("task", TASKS)
        task, (_, share), notes = self.params.task, self._shares(validation_share), []
        given = [s for s in SPLITS if s != VALIDATION or self.params.validation is not None]
        parts, inputs, labels = {split: self._examples(split) for split in given}, {}, {}
        for split, examples in parts.items():
            inputs[split], labels[split] = _survey(examples)
            self._require(len(labels[split]), split, "is empty.")
            if task == "class" and (least := labels[split].min()) < 0:
                self._require(False, split, f"has the label {least}. Count from 0.")
            if split != TRAIN and (shared := np.isin(inputs[split], inputs[TRAIN]).sum()):
                notes.append(
                    f"{shared:,} {split} examples are training examples too, so the {split} "
                    "figures are too good. take() and skip() after shuffle() have that effect."
                )
        if task == "class":
            classes = [str(i) for i in range(max(y.max() for y in labels.values()) + 1)]
        else:
            classes = targets.encode(list(labels.values()), task, self._fail)[1]
        if share and VALIDATION not in parts:
            if np.array_equal(np.sort(inputs[TRAIN]), np.sort(_survey(parts[TRAIN])[0])):
                self._hold_out(parts, labels, inputs[TRAIN], share)
            else:
                notes.append(
                    "The training examples change from pass to pass, so none can be held out for "
                    "validation. Give `validation` a data set."
                )
        example_bytes = 4 * (parts[TRAIN].element_spec[0].shape.num_elements() or 1)
        buffer = max(1, min(_SHUFFLE_BUFFER, _SHUFFLE_BYTES // example_bytes))
        return Splits(
            parts[TRAIN].shuffle(buffer, seed),
            parts[TEST],
            len(labels[TRAIN]),
            classes,
            parts.get(VALIDATION),
            task,
            counts={s: count_classes(labels[s], task, len(classes)) for s in SPLITS if s in parts},
            sizes={split: len(labels[split]) for split in SPLITS if split in parts},
            notes=notes,
        )

    def _hold_out(
        self,
        parts: dict[str, tf.data.Dataset],
        labels: dict[str, np.ndarray],
        fingerprints: np.ndarray,
        share: float,
    ) -> None:
        """Moves examples to validation by their content, since each pass may have a new order."""
        unique, first = np.unique(fingerprints, return_index=True)
        held = unique[hold_out(targets.strata(labels[TRAIN][first]), share)]
        if len(held) in (0, len(unique)):
            return
        ordered = tf.constant(held)

        def is_held(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
            own = _fingerprint(x)
            return ordered[tf.searchsorted(ordered[:-1], own[None])[0]] == own

        examples, y, moves = parts[TRAIN], labels[TRAIN], np.isin(fingerprints, held)
        parts[VALIDATION], labels[VALIDATION] = examples.filter(is_held), y[moves]
        parts[TRAIN], labels[TRAIN] = examples.filter(lambda x, y: ~is_held(x, y)), y[~moves]

    def _examples(self, key: str) -> tf.data.Dataset:
        dataset = self.params.Get(key)
        spec = getattr(dataset, "element_spec", None)
        is_pair = isinstance(spec, tuple) and [type(s) for s in spec] == [tf.TensorSpec] * 2
        self._require(is_pair, key, "must be a tf.data.Dataset of (input, label).")
        is_finite = dataset.cardinality() != tf.data.INFINITE_CARDINALITY
        self._require(is_finite, key, "never ends. Remove repeat(), and set `epochs`.")
        x, y = dataset.element_spec
        if self.params.task != "class":
            self._require(y.dtype != tf.string, key, "must have numbers as its labels.")
            # One axis is a batch of single values only if the inputs start with the same one.
            is_batched = y.shape.rank == 2 or (
                y.shape.rank == 1 and (x.shape.rank or 0) > 1 and x.shape[0] == y.shape[0] is None
            )
            rule = "must have a number or a vector as each label."
            self._require((y.shape.rank or 0) <= 2, key, rule)
            return (dataset.unbatch() if is_batched else dataset).map(
                lambda x, y: (tf.cast(x, "float32"), tf.cast(tf.reshape(y, [-1]), "float32"))
            )
        rule = "must have one whole number as each label. Or set task to 'labels' or 'values'."
        self._require(y.dtype.is_integer, key, rule)
        if y.shape.rank:
            is_batch = x.shape[:1].is_compatible_with(y.shape[:1])
            self._require(is_batch and y.shape[1:].num_elements() in (1, None), key, rule)
            dataset = dataset.unbatch()
        return dataset.map(
            lambda x, y: (tf.cast(x, "float32"), tf.cast(tf.reshape(y, []), "int32"))
        )
