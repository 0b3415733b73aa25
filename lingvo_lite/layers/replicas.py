"""Shares statistics between the replicas of a `tf.distribute` strategy."""

import tensorflow as tf


def count() -> int:
    context = tf.distribute.get_replica_context()
    return int(context.num_replicas_in_sync) if context else 1


def total(x: tf.Tensor) -> tf.Tensor:
    """Returns the sum of every replica's `x`. Gradients flow back to each."""
    return tf.distribute.get_replica_context().all_reduce("SUM", x) if count() > 1 else x


def extremes(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the least and the greatest value on any replica."""
    low, high = tf.reduce_min(x), tf.reduce_max(x)
    if count() == 1:
        return low, high
    own = tf.one_hot(tf.distribute.get_replica_context().replica_id_in_sync_group, count())
    lows, highs = tf.unstack(total(tf.stack([own * low, own * high])))
    return tf.reduce_min(lows), tf.reduce_max(highs)
