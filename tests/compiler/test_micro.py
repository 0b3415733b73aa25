import importlib.util
import subprocess

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.runtime.cmsis_nn import extra_bytes
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import assert_close, chain, noise, randomized, snr_db

X = noise(8, 6, 6, 4)
LACKING = {
    "gelu": lambda: layers.Activation("gelu"),
    "approximate_gelu": lambda: lambda x: keras.ops.gelu(x, approximate=True),
    "relu6": lambda: lambda x: keras.ops.relu6(x),
    "long_concat": lambda: lambda x: layers.Concatenate()([x * (i + 1.0) for i in range(12)]),
    "tile": lambda: lambda x: keras.ops.tile(x, (1, 2, 1, 3)),
    "clip": lambda: lambda x: keras.ops.clip(x, -1, 1),
    "softplus": lambda: layers.Activation("softplus"),
}


def stock_interpreter(path, arena_bytes):
    from tflite_micro.python.tflite_micro import runtime  # Not every platform has it.

    return runtime.Interpreter.from_file(str(path), arena_size=arena_bytes)


@pytest.mark.parametrize("name", LACKING)
def test_what_micro_lacks_is_lowered(name, path):
    model = chain(X.shape[1:], LACKING[name]())
    ll.export(model, path, target="micro")
    assert_close(ll.Runner(path, runtime="micro")(X), model(X), 1e-5)
    ll.export(model, path, "int8", X, target="micro")
    assert snr_db(ll.Runner(path, runtime="micro")(X), model(X)) > 28


@pytest.mark.parametrize("precision", ["int8", "int16x8", "int4"])
def test_a_residual_net_states_its_ops_and_an_arena_that_allocates(precision, path):
    model, x = randomized(ll.models.resnet8((8, 8, 3), 4, 8).Instantiate()), noise(8, 8, 8, 3)
    if precision == "int4":
        model, precision = ll.quantize(model, x, 4), "int8"
    report = ll.export(model, path, precision, x, target="micro")
    assert report.snr_db > 25 and "ADD" in str(report) and "reference kernels" in str(report)
    stock_interpreter(path, report.arena_bytes).invoke()
    with pytest.raises(RuntimeError):
        stock_interpreter(path, report.arena_bytes - extra_bytes(ModelFile.read(path)) - 1024)


@pytest.mark.parametrize(
    ("name", "precision", "reach"),
    [
        ("gelu", "int8", 0.05),
        ("gelu", "int8", 200),
        ("gelu", "int16x8", 8),
        ("approximate_gelu", "int16x8", 3),
        ("elu", "int8", 0.05),
        ("elu", "int8", 200),
        ("elu", "int16x8", 8),
    ],
)
def test_gelu_and_elu_run_in_integers(name, precision, reach, path):
    model = chain((64,), LACKING.get(name, layers.ELU)())
    x = np.random.default_rng(0).uniform(-reach, reach, (64, 64)).astype(np.float32)
    assert not ll.export(model, path, precision, x, target="micro").float_ops
    got = ll.Runner(path, runtime="micro")(x)
    assert snr_db(got, model(x)) > (38 if precision == "int8" else 72)


def test_refusals_give_the_reason(path):
    model = chain((4,), layers.Lambda(lambda x: abs(x) ** 1.3, name="odd"), layers.Dense(2))
    with pytest.raises(ValueError, match="layer 'odd' needs POW, and Micro has no such op"):
        ll.export(model, path, target="micro")
    with pytest.raises(ValueError, match="quantizes only the weights"):
        ll.export(model, path, "dynamic", target="micro")
    assert not path.exists()


PROGRAM = r"""
#include <stdio.h>
#include "2 my-net.h"
struct { void (*AddFullyConnected)(void); } resolver;
static void add(void) { printf("%d ", MODEL_2_MY_NET_OP_COUNT); }
int main(void) {
  resolver.AddFullyConnected = add;
  MODEL_2_MY_NET_ADD_OPS(resolver);
  for (int i = 0; i < 3; i++) printf("%d ", model_2_my_net_input0_test[i]);
  for (int i = 0; i < 2; i++) printf("%d ", model_2_my_net_output0_test[i]);
  return !fwrite(model_2_my_net_data, MODEL_2_MY_NET_BYTES, 1, stderr);
}
"""


def test_the_c_array_holds_the_file_and_a_test_vector(path, tmp_path):
    model = chain((3,), layers.Dense(2, name="a*\\"))
    ll.export(model, path, "int8", noise(8, 3), target="micro", c_array=tmp_path / "2 my-net.h")
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["gcc", "-Wall", "-Werror", "main.c"], cwd=tmp_path, check=True)
    done = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True)
    assert done.stderr == path.read_bytes()
    count, *values = map(int, done.stdout.split())
    micro = stock_interpreter(path, 1 << 16)
    micro.set_input(np.int8([values[:3]]), 0)
    micro.invoke()
    assert count == 1 and micro.get_output(0).tolist() == [values[3:]]


def test_without_micro_an_export_and_an_experiment_say_so_at_once(path, tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: name != "tflite_micro" and find_spec(name)
    )
    with pytest.raises(ValueError, match="not installed(.|\n)*use 'litert'"):
        ll.export(chain((4,), layers.Dense(2)), path, target="micro")
    data = ll.training.Npz.Params().Set(path=tmp_path / "never read.npz")
    p = ll.training.Experiment.Params().Set(data=data, model=ll.models.ds_cnn(), target="micro")
    with pytest.raises(ValueError, match="not installed"):
        p.Instantiate().run(tmp_path)
