"""Trains a model with a loss of ours, and to give another model's outputs (arXiv 1503.02531)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from lingvo_lite.training.tasks.tasks import Task


@dataclasses.dataclass(frozen=True)
class Teacher:
    """A trained network. The loss against its outputs counts `weight` times the labels'."""

    network: keras.Model
    weight: float
    temperature: float

    def loss(self, task: Task) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        """Returns a function of a batch and of the student's outputs for it."""
        model = task.completed(self.network)

        def of_batch(x: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
            wanted = tf.stop_gradient(tf.cast(model(x, training=False), tf.float32))
            losses = task.divergence(wanted, tf.cast(outputs, tf.float32), self.temperature)
            return self.weight * tf.nn.compute_average_loss(losses)

        return of_batch


class Learner(keras.Model):
    """Trains the compiled `student` in place, with its optimizer and metrics but the task's loss.

    The student keeps a loss of Keras's own, so it opens anywhere once it is saved. The teacher's
    weights are none of this model's.
    """

    def __init__(self, student: keras.Model, task: Task, teacher: Teacher | None) -> None:
        super().__init__()
        self._student, self._teacher_loss = student, teacher and teacher.loss(task)
        self.built = True
        self.compile(student.optimizer, task.loss)

    @property
    def metrics(self) -> list[keras.Metric]:
        # Of two metrics called "loss", the later one is reported.
        return [*self._student.metrics, *super().metrics]

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return self._student(x, training=training)

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> tf.Tensor:
        of_labels = super().compute_loss(x, y, y_pred, sample_weight, training)
        return of_labels + self._teacher_loss(x, y_pred) if self._teacher_loss else of_labels

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        self._student.compute_metrics(x, y, y_pred, sample_weight)
        return self.get_metrics_result()
