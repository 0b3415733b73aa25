"""The report says where a file runs. `benchmarks/old_runtimes.py` tries the releases themselves."""

import keras
import numpy as np
import pytest
from flatbuffers import Builder
from keras import layers

import lingvo_lite as ll
from lingvo_lite.compiler import compile, size_limit
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import chain, noise


@pytest.mark.parametrize(
    ("layer", "precision", "release"),
    [
        (layers.Dense(32), "int8", "2.10.0"),
        (layers.Dense(32), "dynamic", "2.3.0"),
        (layers.GRU(4), "int8", "2.22.0"),
    ],
)
def test_the_file_and_the_report_name_the_oldest_right_release(layer, precision, release, path):
    report = ll.export(chain((2, 32), layer), path, precision, noise(40, 2, 32))
    assert ModelFile.read(path).min_runtime_version == report.min_runtime_version == release
    assert f"TFLite {release[:-2]} or newer" in str(report)
    assert ("for QUANTIZE in" in str(report)) == (release == "2.22.0")


def test_a_dynamic_dense_layer_keeps_a_scale_for_each_channel(path):
    model, x = chain((64,), layers.Dense(16, "relu6")), noise(64, 64)
    sizes = np.append(np.geomspace(1e-4, 4, 15), 0)
    model.layers[-1].set_weights([noise(64, 16) / 8 * sizes, sizes + (sizes == 0)])
    ll.export(model, path, "dynamic", x)
    want = np.asarray(model(x))
    assert (np.abs(ll.Runner(path)(x) - want).max(0) < 0.03 * want.max(0)).all()


def test_the_report_says_what_the_gpu_delegate_leaves(path):
    deconv = layers.Conv2DTranspose(2, 2, activation="relu", name="up")
    model, x = chain((4, 4, 2), layers.Conv2D(2, 1, activation="tanh"), deconv), noise(40, 4, 4, 2)
    report = ll.export(model, path)
    assert report.cpu_ops == ["TRANSPOSE_CONV in up"] and "1 of 3 ops on the CPU" in str(report)
    model = keras.Model(model.input, model.layers[1].output)
    assert not ll.export(model, path, "int8", x).cpu_ops
    assert len(ll.export(model, path, "int16x8", x).cpu_ops) == 2


def test_too_large_a_model_is_refused_before_it_is_compiled(path, monkeypatch):
    first, second = layers.Dense(32), layers.Dense(32)
    monkeypatch.setattr(size_limit, "MOST_BYTES", 6000)
    ll.export(chain((32,), first, layers.ReLU(), first), path)
    monkeypatch.delattr(compile, "rewrite")
    with pytest.raises(ValueError, match="bytes of weights.*at most 2 GB"):
        ll.export(chain((32,), first, second), path, "dynamic")


def test_a_file_that_outgrows_the_format_is_refused(path, monkeypatch):
    monkeypatch.setattr(Builder, "MAX_BUFFER_SIZE", 1000)
    with pytest.raises(ValueError, match="too large.*at most 2 GB"):
        ll.export(chain((32,), layers.Dense(32)), path)
    assert not path.exists()
