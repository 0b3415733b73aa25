"""A .tflite file or a SavedModel as the model of an export. LiteRT says what the original gives."""

import io
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import lingvo_lite as ll
from lingvo_lite import cli
from lingvo_lite.importers.tflite import dequantize, lowering
from lingvo_lite.tflite import app_metadata
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import ROOT, assert_close, chain, noise, snr_db

FILES = ROOT / "tests/recordings/tflite"


def original(path, x):
    """Runs a file with one input and one output, an example at a time."""
    results = []
    for row in x:
        loaded = Interpreter(str(path))
        loaded.allocate_tensors()
        (given,), (result,) = loaded.get_input_details(), loaded.get_output_details()
        scale, zero = given["quantization"]
        stored = np.round(row / scale + zero).clip(0, 255) if scale else row
        loaded.set_tensor(given["index"], stored[None].astype(given["dtype"]))
        loaded.invoke()
        scale, zero = result["quantization"]
        results.append((loaded.get_tensor(result["index"]) - np.float32(zero)) * (scale or 1))
    return np.concatenate(results)


def op_names(path):
    file = ModelFile.read(path)
    return [file.op_name(operator) for operator in file.operators]


def edited(name, target, change):
    change(file := ModelFile.read(FILES / f"{name}.tflite"))
    target.write_bytes(file.to_bytes())
    return target


def converted(target, function, *shapes):
    concrete = tf.function(function).get_concrete_function(*map(tf.TensorSpec, shapes))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())
    target.write_bytes(converter.convert())
    return target


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old.tflite"


@pytest.mark.parametrize(
    ("name", "shape", "gone"),
    [
        ("uint8_conv", (8, 8, 3), "QUANTIZE"),
        ("fused_lstm", (6, 3), "UNIDIRECTIONAL_SEQUENCE_LSTM"),
        ("open_batch_gru", (6, 3), "WHILE"),
        ("open_batch_dilated", (8, 8, 3), "SPACE_TO_BATCH_ND"),
        ("open_batch_reshape", (8, 8, 3), "SHAPE"),
    ],
)
def test_a_converters_file_becomes_int8_for_micro(name, shape, gone, path):
    source, x = FILES / f"{name}.tflite", np.abs(noise(40, *shape)).clip(0, 1)
    ll.export(source, path, "int8", x[8:], target="micro")
    assert snr_db(ll.Runner(path)(x[:8]), original(source, x[:8])) > 20
    assert gone not in op_names(path)


@pytest.mark.parametrize("precision", ["float16", "dynamic"])
def test_rounded_weights_become_floats_and_the_nesting_stays(precision, old, path):
    x = layers.Input((64,), name="x")
    heads = {"z": layers.Dense(32)(x), "a": layers.Dense(20, "softmax")(x)}
    ll.export(model := keras.Model(x, heads), old, precision)
    ll.export(old, path, batch_size=None)
    got, want = ll.Runner(path)(noise(3, 64)), model(noise(3, 64))
    assert list(got) == ["z", "a"] and all(snr_db(got[key], want[key]) > 35 for key in got)
    assert sorted(op_names(path)) == ["FULLY_CONNECTED", "FULLY_CONNECTED", "SOFTMAX"]


def test_many_ops_keep_their_meaning(old, path):
    def function(x):
        left, right = tf.split(tf.nn.leaky_relu(x, 0.3), [1, 3], -1)
        y = tf.nn.avg_pool2d(np.float32([1, 2, 3]) - right, (2, 3), (1, 2), "SAME")
        y = tf.image.resize(tf.reverse(y, [1]), (5, 7)) * tf.reduce_max(left, (1, 2), True)
        first, second, _ = tf.unstack(y[:, 4:0:-2, 1:-1], axis=-1)
        return (
            tf.nn.softmax(tf.reduce_mean(first, 1) + tf.gather(second, 1, axis=1)) + y[:, -1, :5, 0]
        )

    ll.export(converted(old, function, (1, 6, 6, 4)), path)
    assert_close(ll.Runner(path)(noise(2, 6, 6, 4)), original(old, noise(2, 6, 6, 4)))


def test_a_loop_that_the_data_ends_stays_a_loop(old, path):
    def function(x):
        return tf.while_loop(lambda y: tf.reduce_max(y) < 9, lambda y: [y * 2 + 1], [tf.abs(x)])[0]

    ll.export(converted(old, function, (1, 3)), path)
    assert_close(ll.Runner(path)(noise(4, 3)), original(old, noise(4, 3)))
    assert "WHILE" in op_names(path)


def test_sparse_weights_become_dense(old, path):
    kernel = noise(3, 3, 4, 8) * (noise(3, 3, 4, 8, seed=1) > 1)
    function = tf.function(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"))
    concrete = function.get_concrete_function(tf.TensorSpec((1, 5, 5, 4)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    old.write_bytes(converter.convert())
    ll.export(old, path)
    assert "DENSIFY" in op_names(old) and op_names(path) == ["CONV_2D"]
    assert_close(ll.Runner(path)(x := noise(1, 5, 5, 4)), function(x))


def test_examples_that_interact_keep_doing_so(old, path):
    converted(old, lambda x: x - tf.reduce_mean(x, 0, True), (None, 3))
    ll.export(old, path, batch_size=4)
    assert_close(ll.Runner(path)(x := noise(4, 3)), x - x.mean(0))


@pytest.mark.parametrize("length", [12, None])
def test_a_causal_file_streams(length, old, path):
    def function(x):
        x = tf.nn.relu(
            tf.nn.conv1d(tf.pad(x, [(0, 0), (2, 0), (0, 0)]), noise(3, 2, 4), 1, "VALID")
        )
        x = tf.pad(x, [(0, 0), (4, 0), (0, 0)])
        return tf.nn.convolution(x, noise(3, 4, 3), dilations=2)

    ll.export(converted(old, function, (None, length, 2)), path, stream_frames=2)
    assert_close(ll.Stream(path)(x := noise(1, 30, 2)), function(x))


def test_a_fused_lstm_streams_and_clips_its_cell(old, path):
    def clip_hard(file):
        file.operators[0].builtinOptions.cellClip = 0.1

    x, plain = 3 * noise(1, 6, 3), FILES / "fused_lstm.tflite"
    want = original(edited("fused_lstm", old, clip_hard), x)
    assert snr_db(original(plain, x), want) < 20
    ll.export(old, path, stream_frames=1)
    assert_close(ll.Stream(path)(x)[:, -1], want)


@pytest.mark.parametrize("zero_point", [0, 100])
def test_a_range_that_clips_is_part_of_the_model(zero_point, old, path):
    def narrow(file):
        record = file.main.tensors[file.main.outputs[0]].quantization
        record.scale, record.zeroPoint = record.scale / 16, np.array([zero_point])

    x = np.abs(noise(8, 8, 8, 3)).clip(0, 1)
    want = original(edited("uint8_conv", old, narrow), x)
    assert np.mean(want == want.max()) > 0.02
    ll.export(old, path, samples=x)
    assert snr_db(ll.Runner(path)(x), want) > 25


def test_stored_integers_are_refused_as_samples(path):
    source, pixels = FILES / "uint8_conv.tflite", np.abs(noise(40, 8, 8, 3)).clip(0, 1) * 255
    with pytest.raises(ValueError, match=r"takes real values .* stands for \(q - "):
        ll.export(source, path, "int8", pixels)
    quant = ModelFile.read(source).quant(ModelFile.read(source).main.inputs[0])
    ll.export(source, path, "int8", quant.dequantize(pixels))


def test_a_wrong_reading_is_caught(monkeypatch, old, path):
    ll.export(chain((4,), layers.Dense(4), layers.LeakyReLU(0.2)), old)
    wrong = lambda emit, call: emit.activation("LEAKY_RELU", call.operands[0], 0.21)  # noqa: E731
    monkeypatch.setitem(lowering.LOWERINGS, "LEAKY_RELU", wrong)
    with pytest.raises(ValueError, match="before anything is rounded"):
        ll.export(old, path, "int8", noise(32, 4))
    store = dequantize._store
    monkeypatch.setattr(
        dequantize, "_store", lambda file, i, x: store(file, i, -x if x.ndim else x)
    )
    with pytest.raises(ValueError, match="quite different when its ops run in float"):
        ll.export(FILES / "uint8_conv.tflite", path)
    assert not path.exists()


def test_app_metadata_is_kept_whole_unless_it_is_replaced(path):
    source = ROOT / "tests/recordings/mediapipe.tflite"
    ll.export(source, path)
    before, after = (
        (
            ModelFile.read(file).entry(app_metadata.ENTRY_NAME),
            {name: archive.read(name) for name in archive.namelist()},
        )
        for file in (source, path)
        for archive in [zipfile.ZipFile(io.BytesIO(file.read_bytes()))]
    )
    assert before == after and all(after)
    kept = app_metadata.read(ModelFile.read(source), source.read_bytes())
    labels = {output: [f"new {x}" for x in names] for output, names in kept.labels.items()}
    ll.export(source, path, labels=labels)
    new = app_metadata.read(ModelFile.read(path), path.read_bytes())
    assert (new.labels, new.normalization) == (labels, kept.normalization)


def test_ops_and_states_that_cannot_be_read_are_named(old, path):
    def rename(file):
        code = file.model.operatorCodes[file.operators[0].opcodeIndex]
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
        code.customCode = b"Mystery"

    with pytest.raises(ValueError, match="custom ops 'Mystery'"):
        ll.export(edited("uint8_conv", old, rename), path)
    with pytest.raises(ValueError, match="Flex ops 'FlexTensorList"):
        ll.export(FILES / "flex_gru.tflite", path)
    ll.export(chain((8, 2), layers.Conv1D(2, 3, padding="causal")), old, stream_frames=1)
    with pytest.raises(ValueError, match="is a streaming step"):
        ll.export(old, path)


def test_a_file_that_litert_refuses_is_not_sent_to_micro(old, path):
    def from_the_future(file):
        file.model.operatorCodes[0].version = 99

    with pytest.raises(ValueError, match=r"LiteRT cannot load .* was made from\.$"):
        ll.export(edited("uint8_conv", old, from_the_future), path)


def test_the_original_is_never_replaced(old, tmp_path):
    old.write_bytes(content := (FILES / "open_batch_reshape.tflite").read_bytes())
    with pytest.raises(ValueError, match="the model"):
        ll.export(old, old)
    cli.main(["export", str(old)])
    assert old.read_bytes() == content and (tmp_path / "old_exported.tflite").exists()


def saved(folder, function, shape):
    module = tf.Module()
    module.weight = tf.Variable(noise(3, 3))
    module.serve = tf.function(lambda x: function(x, module.weight), [tf.TensorSpec(shape)])
    tf.saved_model.save(module, str(folder), {"predict": module.serve})
    return folder


def test_a_saved_model_with_a_loop_and_an_open_batch(tmp_path, path):
    def function(x, weight):
        frames = tf.transpose(x, (1, 0, 2))
        return {"states": tf.scan(lambda h, frame: tf.tanh(h @ weight + frame), frames)[-1]}

    cli.main(["export", str(saved(tmp_path / "saved", function, (None, 4, 3))), "-o", str(path)])
    assert_close(ll.Runner(path)({"x": (x := noise(2, 4, 3))}), function(x, noise(3, 3))["states"])


def test_a_saved_model_that_writes_files_is_not_loaded(tmp_path, path):
    def function(x, weight):
        tf.io.write_file(str(tmp_path / "written"), "text")
        return x @ weight

    with pytest.raises(ValueError, match="has the ops WriteFile"):
        ll.export(saved(tmp_path / "saved", function, (1, 3)), path)
    assert not (tmp_path / "written").exists()
