"""Keeps decoded examples in memory while they are few, and on disk when they are many."""

import numpy as np
import tensorflow as tf

from lingvo_lite.data.files.spool import Spool

MOST_BYTES_IN_MEMORY = 64 << 20
_BYTES_A_READ = 1 << 20


def scaled(inputs: tf.Tensor) -> tf.Tensor:
    """Returns float32 inputs. uint8 ones are pixels, and are scaled to 0..1."""
    return tf.cast(inputs, tf.float32) / (255.0 if inputs.dtype == tf.uint8 else 1.0)


class ArrayStore:
    """Examples that are the rows of an array in memory."""

    def __init__(self, inputs: np.ndarray) -> None:
        self._inputs = tf.constant(inputs)

    def pairs(self, indices: tf.data.Dataset, targets: tf.Tensor) -> tf.data.Dataset:
        """Returns `(float32 input, target)` for each index."""
        return indices.map(lambda index: (scaled(self._inputs[index]), targets[index]))


class Store:
    """Examples of one shape and type, which move to a temporary file past `MOST_BYTES_IN_MEMORY`.

    Each source file is thus decoded once, and an epoch can read the examples in any order.
    """

    def __init__(self) -> None:
        self._spool, self._count = Spool(MOST_BYTES_IN_MEMORY), 0
        self._example = np.empty(0)
        self._in_memory: ArrayStore | None = None

    def append(self, example: np.ndarray) -> None:
        """Adds an example. All must be added before any is read."""
        self._spool.append(example.tobytes())
        self._example, self._count = example, self._count + 1

    def read(self, indices: np.ndarray) -> np.ndarray:
        examples = np.empty((len(indices), *self._example.shape), self._example.dtype)
        for example, index in zip(examples, indices, strict=True):
            stored = self._spool.read(int(index) * example.nbytes, example.nbytes)
            example.flat[:] = np.frombuffer(stored, example.dtype)
        return examples

    def pairs(self, indices: tf.data.Dataset, targets: tf.Tensor) -> tf.data.Dataset:
        """Returns `(float32 input, target)` for each index."""
        if self._count * self._example.nbytes <= MOST_BYTES_IN_MEMORY:
            self._in_memory = self._in_memory or ArrayStore(self.read(np.arange(self._count)))
            return self._in_memory.pairs(indices, targets)

        def read(batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            inputs = tf.numpy_function(self.read, [batch], tf.as_dtype(self._example.dtype))
            inputs.set_shape((None, *self._example.shape))
            return scaled(inputs), tf.gather(targets, batch)

        # A call into Python is slow, so each one reads many examples.
        batches = indices.batch(max(1, _BYTES_A_READ // self._example.nbytes)).map(read)
        return batches.unbatch().apply(tf.data.experimental.assert_cardinality(len(indices)))
