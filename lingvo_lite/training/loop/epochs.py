"""One epoch of a phase: its training steps and its validation, with the calls to the callbacks."""

import collections
import math
import sys
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite.training.loop import distribution
from lingvo_lite.training.loop.batch_norms import BatchNorms
from lingvo_lite.training.loop.callbacks import Callbacks
from lingvo_lite.training.tasks.tasks import Task

_EXAMPLES_FOR_STATISTICS = 1024
_MOST_VALUES_FOR_STATISTICS = 1 << 26


class Epochs:
    """Runs epochs of `steps` training steps. The `train_step` of `learner` trains `model`."""

    def __init__(
        self,
        model: keras.Model,
        learner: keras.Model,
        task: Task,
        steps: int,
        strategy: tf.distribute.Strategy,
        callbacks: Callbacks,
    ) -> None:
        self._model, self._learner, self._steps = model, learner, steps
        self._strategy, self._callbacks = strategy, callbacks
        self._training_step = distribution.training_step(strategy, learner)
        self._batch_norms = BatchNorms(model)

        def totals(x: tf.Tensor, y: tf.Tensor) -> dict[str, tf.Tensor]:
            outputs = tf.cast(model(x, training=False), tf.float32)
            figures = {"loss": task.loss(y, outputs), task.metric: task.measure(y, outputs)}
            return {name: tf.reduce_sum(values) for name, values in figures.items()}

        self._totals = tf.function(totals, reduce_retracing=True)

    def run(self, batches: Iterator[Any], validation: tf.data.Dataset | None) -> dict[str, float]:
        """Returns the epoch's figures, which are the same on every worker."""
        bar = keras.utils.Progbar(self._steps, verbose=1 if sys.stdout.isatty() else 2)
        self._learner.reset_metrics()
        kept_inputs = []
        for step in range(self._steps):
            # An epoch that was stopped still uses up its batches, as a resumed run expects.
            batch = next(batches)
            if self._batch_norms and step % self._stride(batch[0]) == 0:
                kept_inputs.append(batch[0])
            if not self._model.stop_training:
                bar.update(step)
                self._train_on(step, batch)
        logs = self._training_logs()
        self._batch_norms.estimate(kept_inputs)
        if self._batch_norms and distribution.has_other_workers(self._strategy):
            # Other hardware rounds differently, and replicas that drift apart never meet.
            distribution.take_chiefs_weights(self._strategy, self._model, self._model)
        if validation is not None:
            logs |= {f"val_{name}": value for name, value in self._validate(validation).items()}
        if isinstance(rate := self._model.optimizer.learning_rate, keras.Variable):
            logs["learning_rate"] = float(rate.numpy())
        agreed = distribution.from_chief(self._strategy, np.array(list(logs.values())))
        logs = dict(zip(logs, agreed.tolist(), strict=True))
        bar.update(self._steps, list(logs.items()))
        return logs

    def _stride(self, inputs: tf.Tensor) -> int:
        """Returns the steps between two batches that estimate the statistics of batch norm."""
        wanted = min(
            _EXAMPLES_FOR_STATISTICS / len(inputs),
            _MOST_VALUES_FOR_STATISTICS / math.prod(inputs.shape),
        )
        return math.ceil(self._steps / max(wanted, 1))

    def _train_on(self, step: int, batch: Any) -> None:
        self._callbacks.call("on_train_batch_begin", step)
        self._training_step(batch)
        if self._callbacks:  # Reading the metrics waits for the devices.
            self._callbacks.call("on_train_batch_end", step, self._training_logs())

    def _training_logs(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._learner.get_metrics_result().items()}

    def _validate(self, batches: tf.data.Dataset) -> dict[str, float]:
        totals: dict[str, float] = collections.defaultdict(float)
        logs, count = {}, 0
        self._callbacks.call("on_test_begin")
        for step, (x, y) in enumerate(batches):
            self._callbacks.call("on_test_batch_begin", step)
            count += len(y)
            for name, total in self._totals(x, y).items():
                totals[name] += float(total)
            logs = {name: total / count for name, total in totals.items()}
            self._callbacks.call("on_test_batch_end", step, logs)
        self._callbacks.call("on_test_end", logs)
        return logs
