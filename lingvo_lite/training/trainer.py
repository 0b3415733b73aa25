"""Runs the epochs of an experiment."""

import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite import hyperparams
from lingvo_lite.training import distribution
from lingvo_lite.training.data import Data, Splits
from lingvo_lite.training.progress import Progress


def hits(classify: Callable[[Any], Any], examples: tf.data.Dataset) -> np.ndarray:
    batches = examples.batch(256).as_numpy_iterator()
    return np.concatenate([np.argmax(classify(x), -1) == y for x, y in batches])


class Trainer:
    """Trains on one seeded stream of batches through all phases, resuming from `progress`."""

    def __init__(
        self,
        params: hyperparams.Params,
        data: Data,
        splits: Splits,
        strategy: tf.distribute.Strategy,
        progress: Progress,
    ) -> None:
        self._params, self._splits = params, splits
        self._strategy, self._progress = strategy, progress
        size, replicas = min(params.batch_size, splits.train_size), strategy.num_replicas_in_sync
        if size % replicas:
            raise ValueError(f"batch_size={size} must be a multiple of the {replicas} replicas.")
        if not distribution.all_agree(strategy, progress.epochs):
            raise ValueError("The workers would resume at different epochs. Share their folder.")
        self._steps_per_epoch = splits.train_size // size
        batches = splits.train.repeat().batch(size, drop_remainder=True).enumerate()
        augmented = batches.skip(progress.epochs * self._steps_per_epoch).map(
            lambda index, batch: (data.augment(batch[0], tf.stack([params.seed, index])), batch[1])
        )
        self._batches = iter(augmented.prefetch(2))

    def train(self, model: keras.Model, phase: hyperparams.Params, first_epoch: int) -> None:
        """Runs what is left of the `epochs` of `phase`, at its `learning_rate`."""
        progress, end = self._progress, first_epoch + phase.epochs
        if progress.epochs > end:
            return
        self._compile(model, phase)
        if progress.epochs > first_epoch:
            progress.restore(model)
            print(f"Resuming after epoch {progress.epochs}.")
        training_step = distribution.training_step(self._strategy, model)
        classify = tf.function(lambda x: model(x, training=False), reduce_retracing=True)
        for epoch in range(progress.epochs, end):
            print(f"Epoch {epoch + 1}/{self._params.epochs + self._params.qat.epochs}")
            bar = keras.utils.Progbar(
                self._steps_per_epoch, verbose=1 if sys.stdout.isatty() else 2
            )
            model.reset_metrics()
            for done in range(self._steps_per_epoch):
                bar.update(done)
                training_step(next(self._batches))
            logs = {name: float(value) for name, value in model.get_metrics_result().items()}
            logs["val_accuracy"] = float(hits(classify, self._splits.test).mean())
            bar.update(self._steps_per_epoch, list(logs.items()))
            if not np.isfinite(logs["loss"]):
                progress.finish()
                raise ValueError(f"The loss became {logs['loss']}. Lower the learning_rate.")
            progress.record(logs)
            if distribution.is_chief(self._strategy):
                progress.save(model)

    def _compile(self, model: keras.Model, phase: hyperparams.Params) -> None:
        total = self._steps_per_epoch * phase.epochs
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, total - total // 10, warmup_target=phase.learning_rate, warmup_steps=total // 10
        )
        with self._strategy.scope():
            model.compile(
                keras.optimizers.AdamW(rate, self._params.weight_decay),
                keras.losses.SparseCategoricalCrossentropy(from_logits=True),
                metrics=[keras.metrics.SparseCategoricalAccuracy("accuracy")],
            )
            model.optimizer.build(model.trainable_variables)
