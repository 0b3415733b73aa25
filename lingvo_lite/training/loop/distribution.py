"""Chooses a `tf.distribute` strategy, and runs a training step under it."""

import os
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite.common.errors import UserError


def choose_strategy(devices: int | None = None) -> tf.distribute.Strategy:
    """Uses the machines of TF_CONFIG, or else `devices` of this one: by default, all its GPUs.

    Without a GPU, the CPU is divided. Call this before TensorFlow has run any op.
    """
    if os.environ.get("TF_CONFIG"):
        try:
            return tf.distribute.MultiWorkerMirroredStrategy()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"TF_CONFIG describes no cluster and task: {error}") from None
    gpus = tf.config.list_physical_devices("GPU")
    count = len(gpus) if devices is None else devices
    if devices is not None and not 1 <= devices <= (len(gpus) or 64):
        raise UserError(f"Cannot train on {devices} devices. Use 1 to {len(gpus) or 64}.")
    if count <= 1:
        return tf.distribute.get_strategy()
    if gpus:
        return tf.distribute.MirroredStrategy([f"GPU:{index}" for index in range(count)])
    parts = [tf.config.LogicalDeviceConfiguration()] * count
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    # The default way to reduce fails at random between logical CPUs.
    names = [f"CPU:{index}" for index in range(count)]
    return tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice())


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    return bool(strategy.extended.should_checkpoint)


def has_other_workers(strategy: tf.distribute.Strategy) -> bool:
    replicas = strategy.num_replicas_in_sync
    return bool(replicas > 1 and replicas > len(strategy.extended.worker_devices))


def training_step(strategy: tf.distribute.Strategy, model: keras.Model) -> Callable[[Any], None]:
    """Returns a function that trains on a global batch, of which each replica takes its part.

    It stands in for `model.fit`, which fails under MultiWorkerMirroredStrategy.
    """

    def on_replica(batch: Any) -> None:
        own = tf.distribute.get_replica_context().replica_id_in_sync_group
        parts = (tf.stack(tf.split(x, strategy.num_replicas_in_sync)) for x in batch)
        model.train_step(tuple(part[own] for part in parts))

    step: Callable[[Any], None] = tf.function(lambda batch: strategy.run(on_replica, (batch,)))
    return step


def from_chief(strategy: tf.distribute.Strategy, array: np.ndarray) -> np.ndarray:
    """Returns the chief's `array`. Every worker must call this, with one of the same shape."""
    if not has_other_workers(strategy):
        return array
    own = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(array[None]))
    return np.asarray(strategy.gather(own, 0)[0])


def replicated(strategy: tf.distribute.Strategy, model: keras.Model) -> keras.Model:
    """Returns a model that each worker made outside the strategy as one that trains under it."""
    if strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy():
        return model
    if not all_agree(strategy, model.count_params()):
        raise UserError("The workers made models of different sizes. Use machines of one kind.")
    with strategy.scope():
        copy = keras.models.clone_model(model)
    for new, old in zip(copy.weights, model.weights, strict=True):
        new.trainable = old.trainable  # A layer's config does not say which weights are frozen.
    # Other hardware rounds differently, and replicas that start apart never meet.
    take_chiefs_weights(strategy, model, copy)
    return copy


def take_chiefs_weights(
    strategy: tf.distribute.Strategy, source: keras.Model, target: keras.Model
) -> None:
    """Gives `target`, on every worker, the weights that `source` has on the chief."""
    target.set_weights([from_chief(strategy, np.asarray(w)) for w in source.get_weights()])


def all_agree(strategy: tf.distribute.Strategy, number: int) -> bool:
    own = strategy.run(tf.function(lambda: tf.constant([number], tf.int64)))
    return bool(tf.reduce_all(strategy.gather(own, 0) == number))
