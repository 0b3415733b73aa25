"""Files of other tools: their variables, their crashes, and threads that share a Runner."""

import concurrent.futures
import re

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from keras import layers

import lingvo_lite as ll
from lingvo_lite import cli
from lingvo_lite.runtime.litert import LiteRT
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import ROOT, assert_close, chain, noise

RUNTIMES = pytest.mark.parametrize("runtime", ["litert", "micro"])
FIRST_TOTAL = np.float32([[1, 2, 3]])


def svdf(batch):
    """Returns a file that adds each input to the one before, which a variable tensor holds."""
    weights = [np.eye(3, dtype="float32"), np.ones((3, 2), "float32"), np.zeros(3, "float32")]
    tensors = [schema.TensorT([1, 3], shapeSignature=[batch, 3], name=b"x")]
    tensors += [schema.TensorT(w.shape, buffer=1 + index) for index, w in enumerate(weights)]
    tensors += [schema.TensorT([1, 6], isVariable=True), schema.TensorT([1, 3], name=b"y")]
    options = schema.BuiltinOptions.SVDFOptions, schema.SVDFOptionsT(rank=1)
    graph = schema.SubGraphT(tensors, [0], [5], [schema.OperatorT(0, range(5), [5], *options)])
    code = schema.OperatorCodeT(schema.BuiltinOperator.SVDF)
    buffers = [schema.BufferT(), *(schema.BufferT(w.ravel().view(np.uint8)) for w in weights)]
    return ModelFile.viewing(schema.ModelT(3, [code], [graph], buffers=buffers), 0).to_bytes()


@pytest.fixture(scope="module")
def running_total():
    """A file that adds its inputs up in a resource variable, which does not start at zero."""
    module = tf.Module()
    module.total = tf.Variable(FIRST_TOTAL)

    @tf.function(input_signature=[tf.TensorSpec((1, 3))])
    def add(x):
        total = module.total + x
        module.total.assign(total)
        return total

    converter = tf.lite.TFLiteConverter.from_concrete_functions
    return converter([add.get_concrete_function()], module).convert()


@RUNTIMES
@pytest.mark.parametrize("batch", [1, -1])
def test_a_variable_tensor_is_reset_by_runner_and_kept_by_stream(runtime, batch, path):
    path.write_bytes(svdf(batch))
    x, stream = noise(4, 3), ll.Stream(path, runtime)
    for _ in range(2):
        assert_close(stream(x.reshape(1, -1))[0], x + np.pad(x[:-1], [(1, 0), (0, 0)]))
        stream.reset()
    del stream
    runner = ll.Runner(path, runtime)
    assert_close([runner(x), runner(x[:1])], [x, x[:1]])


@RUNTIMES
def test_a_resource_variable_is_reset_by_runner_and_kept_by_stream(runtime, running_total, path):
    path.write_bytes(running_total)
    x, stream, runner = noise(4, 3), ll.Stream(path, runtime), ll.Runner(path, runtime)
    for _ in range(2):
        totals = [stream(row[None])[0, 0] for row in x]
        assert_close(np.array(totals), FIRST_TOTAL + x.cumsum(0))
        assert_close(runner(x), FIRST_TOTAL + x)
        stream.reset()


def test_a_dump_leaves_out_the_handles_of_variables(running_total, path, command):
    path.write_bytes(running_total)
    command("dump", path, "-o", path.parent)
    x, total = np.loadtxt(path.with_name("x.txt")), np.loadtxt(*path.parent.glob("*Call*.txt"))
    assert_close(total, FIRST_TOTAL[0] + x)


def test_c_is_refused_for_a_variable_without_its_handle(running_total, path):
    file = ModelFile(running_total)
    file.main.operators = [op for op in file.operators if file.op_name(op) != "VAR_HANDLE"]
    path.write_bytes(file.to_bytes())
    with pytest.raises(ValueError, match="READ_VARIABLE, that uses a variable"):
        ll.generate_c(path, path.parent)


@pytest.mark.parametrize("is_ours", [True, False])
def test_threads_share_a_runner(is_ours, running_total, path):
    x = noise(2000 if is_ours else 100, 1, 3)
    if is_ours:
        model = chain((3,), layers.Dense(256), layers.Dense(256), layers.Dense(3))
        ll.export(model, path)
    else:
        path.write_bytes(running_total)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        got = np.concatenate(list(pool.map(ll.Runner(path), x)))
    assert_close(got, model(x[:, 0]) if is_ours else FIRST_TOTAL + x[:, 0])


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_crash_of_litert_points_to_micro_and_harms_no_other_file(
    is_ours, running_total, path, command
):
    path.write_bytes(running_total)
    stream = ll.Stream(path)
    stream(FIRST_TOTAL)
    model, x = chain((4, 4, 2), layers.DepthwiseConv2D(3, use_bias=False)), noise(32, 4, 4, 2)
    ll.export(model, path, "int8", x)
    assert isinstance(ll.Runner(path)._loaded.engine, LiteRT)  # A sound file needs no process.
    file, wanted = ModelFile.read(path), ll.Runner(path, "micro")(x)
    file.operators[0].inputs.pop()  # XNNPACK reads the bias without checking that there is one.
    file.model.metadata = file.model.metadata if is_ours else []
    path.write_bytes(file.to_bytes())
    with pytest.raises(ValueError, match="model.tflite' crashed LiteRT.*runtime='micro'"):
        ll.Runner(path)(x)
    assert "--runtime micro" in command("bench", path, status=1)
    assert_close(ll.Runner(path, "micro")(x), wanted, 0)
    assert_close(stream(FIRST_TOTAL)[0], 3 * FIRST_TOTAL)


def test_a_refusal_of_micro_points_to_litert(path):
    power = tf.function(lambda x: x**1.3).get_concrete_function(tf.TensorSpec((1, 2)))
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([power]).convert())
    with pytest.raises(ValueError, match="needs POW.*runtime='litert'"):
        ll.Runner(path, "micro")
    assert_close(ll.Runner(path)(np.float32([[2, 3]])), np.float32([[2, 3]]) ** 1.3)


def test_a_batch_runs_on_a_loop_that_holds_one_example():
    runner, x = ll.Runner(ROOT / "tests/recordings/tflite/open_batch_gru.tflite"), noise(3, 6, 3)
    assert_close(runner(x), np.concatenate([runner(row[None]) for row in x]))


@RUNTIMES
def test_a_file_that_no_runtime_runs_is_not_sent_to_the_other(runtime, path):
    with pytest.raises(ValueError, match=r"Flex ops 'FlexTensorList.* neither"):
        ll.Runner(ROOT / "tests/recordings/tflite/flex_gru.tflite", runtime)
    file = ModelFile(svdf(1))
    file.model.operatorCodes = [schema.OperatorCodeT(schema.BuiltinOperator.CUSTOM, b"Mystery")]
    path.write_bytes(file.to_bytes())
    with pytest.raises(ValueError, match=r"The other runtime cannot run it here either\.$"):
        ll.Runner(path, runtime)(noise(1, 3))


def test_each_signature_is_shown_and_can_be_run(tmp_path, path, capsys):
    module, spec, x = tf.Module(), [tf.TensorSpec((1, 4))], noise(2, 4)
    module.first = tf.function(lambda x: {"y": tf.tanh(x)}, spec)
    module.second = tf.function(lambda x: {"y": tf.exp(x)}, spec)
    tf.saved_model.save(module, str(tmp_path), {"decode": module.first, "encode": module.second})
    path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert())
    assert_close(ll.Runner(path, signature="decode")(x), np.tanh(x))
    assert_close(ll.Runner(path, signature="encode")(x), np.exp(x))
    for name in (None, "other"):
        with pytest.raises(ValueError, match=r"\['decode', 'encode'\].* signature='decode'"):
            ll.Runner(path, signature=name)
    cli.main(["inspect", str(path)])
    assert re.search("(?s)decode.*TANH.*encode.*EXP", capsys.readouterr().out)

    with pytest.raises(ValueError, match=r"signature_keys=\[NAME\]"):
        ll.export(path, tmp_path / "new.tflite")
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path), signature_keys=["encode"])
    path.write_bytes(converter.convert())
    ll.export(path, tmp_path / "new.tflite")
