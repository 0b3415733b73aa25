"""Trains a model to give another model's logits, as well as the labels (arXiv 1503.02531)."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Teacher:
    """A trained model. The loss against its softened outputs counts `weight` times the labels'."""

    model: keras.Model
    weight: float
    temperature: float

    def loss(self, x: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Returns the Kullback-Leibler divergence of `logits` from the teacher's for `x`."""
        wanted = tf.cast(self.model(x, training=False), logits.dtype) / self.temperature
        shares = tf.stop_gradient(tf.nn.softmax(wanted))
        # Keras's own divergence clips probabilities, which stops the gradient of the worst errors.
        entropy = keras.losses.CategoricalCrossentropy(from_logits=True)
        divergence = entropy(shares, logits / self.temperature) - entropy(shares, wanted)
        # Softening divides the gradient by the square of the temperature.
        return self.weight * self.temperature**2 * divergence


class Distiller(keras.Model):
    """Trains `student` in place. The teacher's weights are none of this model's."""

    def __init__(self, student: keras.Model, teacher: Teacher) -> None:
        super().__init__()
        self._student, self._teacher_loss = student, teacher.loss
        self.built = True

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return self._student(x, training=training)

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> tf.Tensor:
        of_labels = super().compute_loss(x, y, y_pred, sample_weight, training)
        return of_labels + self._teacher_loss(x, y_pred)
