"""Runs the phases of an experiment, epoch by epoch."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite import hyperparams
from lingvo_lite.training import distribution
from lingvo_lite.training.data import Data, Splits
from lingvo_lite.training.distillation import Distiller, Teacher
from lingvo_lite.training.progress import Progress


@dataclasses.dataclass(frozen=True)
class Phase:
    """Epochs with an optimizer of their own, whose learning rate warms up and then decays.

    `prepare` makes the phase's model from the one that the phase before has trained.
    """

    name: str
    epochs: int
    learning_rate: float
    prepare: Callable[[keras.Model], keras.Model] = lambda model: model
    teacher: Teacher | None = None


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
        self._planned_epochs = 0

    def run(self, model: keras.Model, phases: Sequence[Phase]) -> keras.Model:
        """Returns the last phase's model. The epochs count on from those of earlier calls.

        A phase that an interrupted run has finished only gets its weights back.
        """
        start = self._planned_epochs
        self._planned_epochs += sum(phase.epochs for phase in phases)
        for phase in phases:
            model = phase.prepare(model)
            self._train(model, phase, range(start, start + phase.epochs))
            start += phase.epochs
        return model

    def _train(self, model: keras.Model, phase: Phase, epochs: range) -> None:
        progress = self._progress
        if progress.epochs > epochs.stop:
            progress.restore(epochs.start, model)
            return
        learner = self._compiled(model, phase)
        if progress.epochs > epochs.start:
            progress.restore(epochs.start, model, learner.optimizer)
            print(f"Resuming after epoch {progress.epochs}.")
        training_step = distribution.training_step(self._strategy, learner)
        classify = tf.function(lambda x: model(x, training=False), reduce_retracing=True)
        for epoch in range(progress.epochs, epochs.stop):
            print(f"Epoch {epoch + 1}/{self._planned_epochs}, {phase.name}")
            progress.record(self._epoch(learner, training_step, classify))
            if distribution.is_chief(self._strategy):
                progress.save(epochs.start, model, learner.optimizer)

    def _epoch(
        self,
        learner: keras.Model,
        training_step: Callable[[Any], None],
        classify: Callable[[Any], Any],
    ) -> dict[str, float]:
        bar = keras.utils.Progbar(self._steps_per_epoch, verbose=1 if sys.stdout.isatty() else 2)
        learner.reset_metrics()
        for done in range(self._steps_per_epoch):
            bar.update(done)
            training_step(next(self._batches))
        logs = {name: float(value) for name, value in learner.get_metrics_result().items()}
        logs["val_accuracy"] = float(hits(classify, self._splits.test).mean())
        bar.update(self._steps_per_epoch, list(logs.items()))
        if not np.isfinite(logs["loss"]):
            self._progress.finish()
            raise ValueError(f"The loss became {logs['loss']}. Lower the learning_rate.")
        return logs

    def _compiled(self, model: keras.Model, phase: Phase) -> keras.Model:
        """Returns the model whose `train_step` trains `model`."""
        total = self._steps_per_epoch * phase.epochs
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, total - total // 10, warmup_target=phase.learning_rate, warmup_steps=total // 10
        )
        with self._strategy.scope():
            learner = Distiller(model, phase.teacher) if phase.teacher else model
            learner.compile(
                keras.optimizers.AdamW(rate, self._params.weight_decay),
                keras.losses.SparseCategoricalCrossentropy(from_logits=True),
                metrics=[keras.metrics.SparseCategoricalAccuracy("accuracy")],
            )
            learner.optimizer.build(learner.trainable_variables)
        return learner
