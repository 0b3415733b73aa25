"""Estimates the statistics of batch norm anew, since their moving averages lag the weights."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite.layers.batch_norm import BatchNormLayer
from lingvo_lite.layers.keras_internals import sublayers


def _decay(layer: keras.layers.Layer) -> float:
    """Returns the share of its statistics that a step keeps, or 1 if they are to be left alone.

    Some layers normalize by their moving statistics in training too, so the weights fit those.
    """
    if isinstance(layer, BatchNormLayer) and not layer.params.use_moving_avg_in_training:
        return float(layer.params.decay)
    if isinstance(layer, keras.layers.BatchNormalization) and not getattr(layer, "renorm", False):
        return float(layer.momentum)
    return 1.0


class _Tally:
    """Recovers each batch's statistic from the update of its moving average, and sums them up.

    It sums their distances from the average, which are exactly 0 while a layer is frozen.
    """

    def __init__(self, average: keras.Variable, decay: float) -> None:
        self.average, self._decay = average, decay
        self._sums = tf.Variable(tf.zeros((3, *average.shape), tf.float64), trainable=False)

    def add(self, updated: tf.Tensor) -> None:
        new, old = (tf.cast(x, tf.float64) for x in (updated, self.average.value))
        distance = (new - old) / (1 - self._decay)
        self._sums.assign_add(tf.stack([tf.ones_like(distance), distance, distance**2]))

    def take(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the statistic's mean and variance over the batches, and starts afresh."""
        count, *sums = self._sums.numpy()
        self._sums.assign(tf.zeros_like(self._sums))
        distance, square = np.divide(sums, np.maximum(count, 1))
        return self.average.numpy() + distance, square - distance**2


class _TallyingScope(keras.StatelessScope):
    """Hands the updates of moving averages to their tallies, and lets no variable change."""

    def __init__(self, tallies: Mapping[int, _Tally]) -> None:
        super().__init__()
        self._tallies = tallies

    def add_update(self, update: tuple[keras.Variable, tf.Tensor]) -> None:
        variable, value = update
        if tally := self._tallies.get(id(variable)):
            tally.add(value)


class BatchNorms:
    """The batch norms anywhere in `model`. Those that training does not update stay as they are."""

    def __init__(self, model: keras.Model) -> None:
        self._pairs = [
            (_Tally(layer.moving_mean, decay), _Tally(layer.moving_variance, decay))
            for layer in sublayers(model, recursive=True)
            if layer.built and layer.trainable and (decay := _decay(layer)) < 1
        ]
        tallies = {id(tally.average): tally for pair in self._pairs for tally in pair}

        def observe(inputs: tf.Tensor) -> None:
            with _TallyingScope(tallies):
                model(inputs, training=True)

        self._observe = tf.function(observe, autograph=False)

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def estimate(self, batches: Sequence[tf.Tensor]) -> None:
        """Sets the statistics to the mean and variance over all of these batches of inputs."""
        if not self._pairs:
            return
        # Rounding spoils a long distance from the average, so one batch first brings that near.
        for inputs in (batches[:1], batches):
            for batch in inputs:
                self._observe(batch)
            for means, variances in self._pairs:
                (mean, between_batches), (within_batches, _) = means.take(), variances.take()
                means.average.assign(mean)
                variances.average.assign(np.maximum(within_batches + between_batches, 0))
