import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import lingvo_lite as ll
from tests.helpers import chain, noise, snr_db


def test_runs_a_uint8_file_of_the_stock_converter(path):
    model, x = chain((6, 4), layers.Conv1D(3, 3), layers.Flatten()), noise(32, 6, 4)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([row[None]] for row in x)
    converter.inference_input_type = converter.inference_output_type = tf.uint8
    path.write_bytes(converter.convert())
    assert snr_db(ll.Runner(path)(x), model(x)) > 30


@pytest.mark.parametrize("kept", [0, 6, 100, -100])
def test_a_truncated_file_is_refused(path, kept):
    ll.export(chain((4,), layers.Dense(2)), path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="model.tflite"):
        ll.Runner(path)


def test_a_wrong_input_is_explained(path):
    ll.export(chain((4,), layers.Dense(2)), path)
    with pytest.raises(ValueError, match=r"'x' got shape \(4,\), but needs \(None, 4\)"):
        ll.Runner(path)(np.zeros(4))


def test_a_batch_of_ids_in_floats_is_split_into_examples(path):
    model, ids = chain((1,), layers.Embedding(50, 2)), np.arange(50, dtype="float32")[:, None]
    ll.export(model, path, samples=ids[-8:])
    np.testing.assert_array_equal(ll.Runner(path)(ids), model(ids))
