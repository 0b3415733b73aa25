import re
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import lingvo_lite as ll
from lingvo_lite.runtime.runner import LoadedFile
from tests.codegen.many_files import random_inputs
from tests.compiler.random_models import random_model
from tests.helpers import chain, inputs_for, noise, randomized

STRICT = ["gcc", "-std=c99", "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZED = [*STRICT, "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def build(folder, *words):
    done = subprocess.run([*words, "-lm"], cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr[:2000]
    return folder / "a.out"


def run_in_c(path, folder, runs, flags=SANITIZED):
    """Feeds each list of stored arrays to net_run, and returns the bytes of all outputs."""
    ll.generate_c(path, folder)
    signature = re.search(r"void net_run\((.*?)\)", (folder / "net.h").read_text(), re.DOTALL)[1]
    kinds = [words.replace("*", " ").split()[:-1] for words in signature.split(",")]
    count = sum("const" in kind for kind in kinds)
    names = [f"INPUT{i}" for i in range(count)] + [f"OUTPUT{i}" for i in range(len(kinds) - count)]
    arrays = [f"static {k[-1]} {n}[NET_{n}_SIZE];" for k, n in zip(kinds, names, strict=True)]
    reads = " && ".join(f"fread({name}, sizeof {name}, 1, stdin)" for name in names[:count])
    writes = "".join(f"fwrite({name}, sizeof {name}, 1, stdout);" for name in names[count:])
    (folder / "main.c").write_text(
        f'#include <stdio.h>\n#include "net.h"\n{"".join(arrays)}\n'
        f"int main(void) {{ while ({reads}) {{ net_run({', '.join(names)}); {writes} }} }}\n"
    )
    fed = b"".join(x.tobytes() for inputs in runs for x in inputs)
    program = build(folder, *flags, "net.c", "main.c")
    return subprocess.run([program], input=fed, capture_output=True, check=True).stdout


def assert_matches_runtime(path, folder):
    loaded = LoadedFile(path.read_bytes(), "file")
    if is_integer := bool(loaded.inputs[0].quant):
        loaded = LoadedFile(path.read_bytes(), "file", runtime="micro")
    runs = random_inputs(loaded.file, 8)
    got = run_in_c(path, folder, runs)
    for want in (y for inputs in runs for y in loaded.engine(inputs)):
        own, got = np.frombuffer(got[: want.nbytes], want.dtype), got[want.nbytes :]
        limit = 0 if is_integer else 1e-5 * np.abs(want).max()
        np.testing.assert_allclose(own.astype(float), want.ravel(), 0, limit)


@pytest.mark.parametrize("precision", ["float32", "int8", "int4", "int16x8"])
def test_random_models_match_the_runtimes_under_sanitizers(precision, path, tmp_path):
    for seed in range(7 if precision == "int8" else 3):
        model = random_model(seed, steps=6)
        x = inputs_for(model, 8)
        source = ll.quantize(model, x, 4) if precision == "int4" else model
        ll.export(source, path, precision.replace("4", "8"), x, target="micro")
        assert_matches_runtime(path, tmp_path)


def from_another_tool(x):
    a, b = tf.split(tf.nn.leaky_relu(x, 0.3), 2, 3)
    c, d = tf.split(tf.nn.relu(a) * b, [1, 4], 1)
    joined = tf.concat([tf.slice(d, [0, 1, 0, 0], [-1, 2, -1, -1]), c], 1)
    padded = tf.pad(joined[:, ::-1, 1::2], [(0, 0), (1, 0), (0, 2), (0, 0)])
    return tf.nn.softmax(tf.transpose(padded, (0, 3, 1, 2))[:, 1])


@pytest.mark.parametrize("is_int8", [False, True])
def test_a_file_from_the_stock_converter(is_int8, path, tmp_path):
    function = tf.function(from_another_tool).get_concrete_function(tf.TensorSpec((1, 5, 6, 4)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    if is_int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: [[noise(1, 5, 6, 4)]]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    assert_matches_runtime(path, tmp_path)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_step_model_keeps_its_state(precision, path, tmp_path):
    model = randomized(ll.models.tcn((9, 4, 1), 3, channels=8, dilations=(1, 2)).Instantiate())
    x = noise(8, 9, 4, 1)
    ll.export(model, path, precision, x, stream_frames=1, float_io=True)
    got = np.frombuffer(run_in_c(path, tmp_path, x[0, :, None]), np.float32)
    np.testing.assert_allclose(got, ll.Stream(path, "micro")(x[:1]).ravel(), 0, 1e-5)
    assert "void net_reset(void);" in (tmp_path / "net.h").read_text()
    subprocess.run([build(tmp_path, *SANITIZED, "net.c", "examples/net_test.c")], check=True)


@pytest.mark.parametrize(
    "net", ["ds_cnn", "resnet8", "mobilenet_v2", "squeezenet", "shufflenet_v2"]
)
def test_our_networks_pass_their_check(net, path, tmp_path):
    size = 0.1 if net in ("mobilenet_v2", "squeezenet") else 8
    model, x = (
        randomized(getattr(ll.models, net)((16, 16, 3), 4, size).Instantiate()),
        noise(8, 16, 16, 3),
    )
    ll.export(model, path, "int8", x)
    assert "gives the bytes of TFLite Micro" in ll.generate_c(path, tmp_path).checked


def test_two_models_link_and_names_stay_text(command, path, tmp_path):
    inputs = keras.Input((4, 4, 2), name="int")
    hidden = layers.Conv2D(3, 2, name='a*\\\n"??=', activation="relu")(inputs)
    ll.export(keras.Model(inputs, {"x-y": hidden, "x y": hidden * 2}), path)
    for name in ("one", "two"):
        assert "RAM" in command("generate-c", path, "-o", tmp_path, "--name", name)
    subprocess.run([build(tmp_path, *STRICT, "one.c", "two.c", "examples/two_test.c")], check=True)
    assert "softmax" not in (tmp_path / "one.c").read_text()
    assert "C identifier" in command("generate-c", path, "--name", "../x", status=1)


def test_the_self_test_fails_on_wrong_code_and_the_dump_shows_where(command, path, tmp_path):
    convs = [layers.Conv2D(4, 3, name=name) for name in ("first", "second")]
    ll.export(chain((7, 6, 2), *convs), path, "int8", noise(8, 7, 6, 2))
    ll.generate_c(path, tmp_path)
    words = *STRICT, "-DNET_DUMP", "net.c", "examples/net_test.c"
    subprocess.run([build(tmp_path, *words)], cwd=tmp_path, check=True)
    assert "All 2 files match" in command("compare", path, tmp_path)
    source = (tmp_path / "net.c").read_text()
    spoiled = "out_second[0] ^= 64; NET_MARK();".join(source.rsplit("NET_MARK();", 1))
    (tmp_path / "net.c").write_text(spoiled)
    assert subprocess.run([build(tmp_path, *words)], cwd=tmp_path).returncode == 1
    assert re.search("Diverges at +second", command("compare", path, tmp_path, status=1))


def test_memory_is_reused(path, tmp_path):
    steps = [step for _ in range(3) for step in (layers.Conv2D(8, 1), layers.Activation("tanh"))]
    ll.export(chain((10, 10, 8), *steps), path)
    generated = ll.generate_c(path, tmp_path)
    assert generated.ram_bytes - generated.stack_bytes < 1.5 * 4 * 800


def test_a_loop_is_refused_with_its_layer(path, tmp_path):
    ll.export(chain((4, 2), layers.RNN(layers.SimpleRNNCell(2), name="memory")), path)
    with pytest.raises(ValueError, match="WHILE in layer 'memory"):
        ll.generate_c(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_dynamic_file_is_refused_with_the_precisions_that_work(path, tmp_path):
    ll.export(chain((64,), layers.Dense(64)), path, "dynamic")
    with pytest.raises(ValueError, match="only its weights are quantized. Export as int8"):
        ll.generate_c(path, tmp_path / "out")
