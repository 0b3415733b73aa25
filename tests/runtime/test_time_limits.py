import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import lingvo_lite as ll
from lingvo_lite.runtime import timing
from lingvo_lite.runtime.isolated import Timeout
from lingvo_lite.runtime.runner import LoadedFile
from lingvo_lite.runtime.worker import WORKER, stop_all
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import ROOT, assert_close, chain, noise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Processes are read from /proc.")


@pytest.fixture(scope="module", autouse=True)
def no_workers_of_other_tests():
    stop_all()


def converted(function, shape):
    concrete = tf.function(function).get_concrete_function(tf.TensorSpec(shape))
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert()


@pytest.fixture(scope="module")
def halving():
    """A file that halves its input until it is below 1, which infinity never is."""
    return converted(lambda x: tf.while_loop(lambda y: y[0] >= 1, lambda y: [y * 0.5], [x]), [1])


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    model, path = chain((4,), layers.Dense(2)), tmp_path_factory.mktemp("dense") / "dense.tflite"
    ll.export(model, path)
    return model, path


def status(pid):
    """Returns a process's state letter and its parent's id. The letter Z means that it is dead."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "Z", 0
    return state, int(parent)


def workers(parent):
    children = [int(p.name) for p in Path("/proc").glob("[0-9]*") if status(p.name)[1] == parent]
    return [pid for pid in children if b"worker_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds()


def test_a_gru_that_hangs_micro_is_ended_and_other_files_go_on(dense):
    model, path = dense
    runner = ll.Runner(path, "micro")
    (pid,) = workers(os.getpid())
    x = keras.Input((20, 4), batch_size=1)
    gru = keras.Model(x, layers.GRU(4, return_sequences=True)(x))
    content = tf.lite.TFLiteConverter.from_keras_model(gru).convert()
    with pytest.raises(Timeout, match="gru.tflite did not finish .* Micro within 0.5 .*unroll"):
        LoadedFile(content, "gru.tflite", runtime="micro", time_limit=0.5)
    assert not Path(f"/proc/{pid}").exists() and not workers(os.getpid())
    assert_close(runner(noise(3, 4)), model(noise(3, 4)))


def test_a_loop_on_litert_is_bounded_in_every_run(halving):
    loaded = LoadedFile(halving, "the loop", time_limit=0.5)
    assert loaded.run_once([np.float32([12])]) == [0.75]
    with pytest.raises(Timeout, match="the loop did not finish a run on LiteRT"):
        loaded.run_once([np.float32([np.inf])])
    assert not workers(os.getpid())
    assert loaded.run_once([np.float32([5])]) == [0.625]


def test_one_worker_serves_all_files_and_times_their_runs_itself(dense, monkeypatch):
    first = LoadedFile(dense[1].read_bytes(), "first", runtime="micro")
    before = workers(os.getpid())
    second = LoadedFile(dense[1].read_bytes(), "second", runtime="micro")
    assert_close(first.run(first.noise()), second.run(first.noise()), 0)
    assert len(before) == 1 and workers(os.getpid()) == before
    monkeypatch.setattr(timing, "mean_ms", None)  # A timer in this process would now fail.
    assert timing.interleaved_ms([first.engine], rounds=1, seconds=0.001)[0] > 0


def test_a_crash_is_an_error():
    file = ModelFile(converted(lambda x: x + x, [4]))
    file.operators[0].inputs.pop()  # Micro reads the second input without checking the count.
    with pytest.raises(ValueError, match="broken does not run on TFLite Micro"):
        LoadedFile(file.to_bytes(), "broken", runtime="micro")


@pytest.mark.parametrize("name", ["a:b", "a:b:2"])
def test_a_refusal_names_the_layer(name):
    file = ModelFile(converted(lambda x: tf.abs(x) ** 1.3, [4]))
    file.main.tensors[file.operators[-1].outputs[0]].name = name.encode()
    with pytest.raises(ValueError, match="layer 'a:b' needs POW"):
        LoadedFile(file.to_bytes(), "file", runtime="micro")


def test_a_bug_in_the_worker_is_no_refusal():
    with pytest.raises(RuntimeError, match="invalid literal"):
        WORKER.run(30, int, "one")


STUCK = """
import signal, sys, numpy as np
from lingvo_lite.runtime.runner import LoadedFile
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out deaf to it.
loaded = LoadedFile(open(sys.argv[1], "rb").read(), "file", time_limit=100)
print("loaded", flush=True)
loaded.run_once([np.float32([np.inf])])
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_stuck_worker_dies_with_its_parent(halving, path, ending):
    path.write_bytes(halving)
    words = [sys.executable, "-c", STUCK, path]
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline() == b"loaded\n"
            (pid,) = workers(parent.pid)
            time.sleep(0.2)
            assert eventually(lambda: status(pid)[0] == "R")
        finally:
            parent.send_signal(ending)
    assert eventually(lambda: status(pid)[0] == "Z")
