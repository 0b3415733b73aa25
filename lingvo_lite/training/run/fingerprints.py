"""Describes a run's data briefly, so that a checkpoint can tell whether it has changed."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from lingvo_lite.data.division import TEST, TRAIN, VALIDATION
from lingvo_lite.training.sources.splits import Splits
from lingvo_lite.training.sources.wav_folder import SoundSplits

_BATCH_SIZE = 64


def of_data(splits: Splits) -> dict[str, str]:
    """Returns a fingerprint of each part of the data, by what a message calls that part."""
    described = json.dumps([splits.task, list(map(str, splits.classes)), dict(splits.run_files)])
    found = {"classes or columns": _digest([described.encode()])}
    found["number of training examples"] = str(splits.train_size)
    if isinstance(splits, SoundSplits):
        # The recordings are exact, whereas their features round differently on each processor.
        for split, corpus in splits.corpora.items():
            clips = [*(example.clip for example in corpus.examples), *corpus.noises]
            found[f"{split} sounds"] = _digest(clip.samples().tobytes() for clip in clips)
            found[f"{split} labels"] = _digest(b"%d" % x.label for x in corpus.examples)
        return found
    parts = {TRAIN: splits.train, VALIDATION: splits.validation, TEST: splits.test}
    for split, examples in parts.items():
        if examples is not None:
            found[f"{split} labels"], found[f"{split} examples"] = _of_examples(examples)
    return found


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _of_examples(examples: tf.data.Dataset) -> list[str]:
    """Returns fingerprints of the targets and of the pairs. As sums, they ignore the order."""

    def of_batch(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        of_targets = tf.fingerprint(y)
        of_pairs = tf.fingerprint(tf.concat([tf.fingerprint(x), of_targets], 1))
        return tf.bitcast(tf.stack([of_targets, of_pairs], 1), tf.int64)

    batches = examples.batch(_BATCH_SIZE).map(of_batch).as_numpy_iterator()
    return list(map(str, sum((batch.sum(0) for batch in batches), np.zeros(2, np.int64))))
