"""The training examples of a folder of sound, drawn and mixed anew in every epoch."""

import numpy as np
import tensorflow as tf

from lingvo_lite.sound import sampling

_CLIPS_A_CALL = 32


def varied_clips(augmenter: sampling.Augmenter, is_balanced: bool, seed: int) -> tf.data.Dataset:
    """Returns one epoch of `(features, class)`. Unless it is balanced, it has each clip once."""
    corpus, features = augmenter.corpus, augmenter.features
    length = features.samples_in(augmenter.frames)
    clips = np.repeat(range(len(corpus.examples)), [x.clips(length) for x in corpus.examples])
    size = sampling.balanced_epoch_size(corpus, length) if is_balanced else len(clips)
    bounds = sampling.balanced_chances(corpus).cumsum()[:-1]

    def varied(place: int, seed: int) -> tuple[np.ndarray, int]:
        rng = np.random.default_rng(seed)
        index = bounds.searchsorted(rng.random()) if is_balanced else clips[place]
        return augmenter.clip(corpus.examples[int(index)], rng)

    def mix(places: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs, labels = zip(*map(varied, places, seeds.tolist()), strict=True)
        return np.stack(inputs)[..., None], np.array(labels, np.int32)

    def batch(places: tf.Tensor, seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x, y = tf.numpy_function(mix, [places, seeds], [tf.float32, tf.int32])
        shape = None, augmenter.frames, features.mel_bins, 1
        return tf.ensure_shape(x, shape), tf.ensure_shape(y, [None])

    order = tf.data.Dataset.range(size).shuffle(size, seed)
    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    mixed = tf.data.Dataset.zip(order, seeds).batch(_CLIPS_A_CALL).map(batch).unbatch()
    return mixed.apply(tf.data.experimental.assert_cardinality(size))
