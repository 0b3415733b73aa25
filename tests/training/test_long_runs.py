import json
import os
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest

import lingvo_lite as ll
from lingvo_lite.common import user_code
from lingvo_lite.training.loop.checkpoint import Checkpoint
from tests.helpers import assert_close, noise

pytestmark = pytest.mark.usefixtures("unrehearsed")


@pytest.fixture
def params(tmp_path):
    x = noise(80, 6, 6)
    x[::7] *= 3  # So that the halves of a batch have different statistics.
    np.savez(tmp_path / "data.npz", x=x, y=x[:, 2:4].mean((1, 2)) > 0)
    p = ll.training.Experiment.Params().Set(
        data=ll.training.Npz.Params().Set(path=str(tmp_path / "data.npz"), shift=(1, 0)),
        model=ll.models.ds_cnn(channels=4, blocks=0),  # Each layer takes seconds to trace.
        epochs=2,
        batch_size=16,
    )
    p.qat.epochs = 2
    return p


def test_a_run_resumed_in_each_phase_ends_as_an_unbroken_one(params, tmp_path, monkeypatch):
    params.model = ll.models.ds_cnn(channels=16, blocks=0)
    params.model.layers.insert(1, ll.layers.DropoutLayer.Params().Set(name="drop", keep_prob=0.8))
    params.budget.macs = 3000
    unbroken, save = params.Instantiate().run(tmp_path / "a"), Checkpoint.save

    def save_and_stop(self, *state):
        save(self, *state)
        if self.epochs in (2, 3, 5):
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            params.Instantiate().run(tmp_path / "b")
    for change in ({"seed": 1}, {"budget.macs": 4000}):
        with pytest.raises(ValueError, match="other Params"):
            params.Copy().Set(**change).Instantiate().run(tmp_path / "b")
    resumed = params.Instantiate().run(tmp_path / "b")
    assert_close(resumed.model.get_weights(), unbroken.model.get_weights(), 1e-5)
    assert_close(resumed.history["loss"], unbroken.history["loss"], 1e-5)
    assert not (tmp_path / "b/checkpoint.npz").exists()


def start(params_file, folder, *flags, **environment):
    launch = "import sys, lingvo_lite_launcher; sys.exit(lingvo_lite_launcher.main())"
    words = [sys.executable, "-c", launch, "train", params_file, "-o", folder, "--json", *flags]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(words, env=os.environ | environment, **options)


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


MEDDLING = """
import pathlib, keras, lingvo_lite as ll

class Meddler(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        self.model.optimizer.learning_rate = 0.001
        self.model.stop_training = batch == 2

    def on_train_end(self, logs):
        self.model.weights[0].assign(0.9 * self.model.weights[0].numpy())

def experiment():
    p = ll.Params.Load(pathlib.Path(__file__).with_suffix(".txt").read_text())
    return p.Set(schedule="constant", class_weights="balanced", callbacks=[Meddler()])
"""


@pytest.mark.parametrize(("kind", "blocks"), [("devices", 1), ("workers", 0)])
def test_two_replicas_match_one_device(kind, blocks, params, tmp_path):
    params.model = ll.models.ds_cnn(channels=4, blocks=blocks)
    given = tmp_path / "single/params.txt"
    if kind == "workers":
        params.Set(model=ll.models.ds_cnn(channels=16, blocks=0), epochs=1).budget.macs = 3000
        # Only the chief runs callbacks, so the other worker must follow what they change.
        (given := tmp_path / "meddling.py").write_text(MEDDLING)
        given.with_suffix(".txt").write_text(params.ToText())
        params = user_code.import_file(given).experiment()
    single = params.Instantiate().run(tmp_path / "single")
    if kind == "devices":
        runs = [start(given, tmp_path / "0", "--devices", "2")]
    else:
        cluster = {"worker": [free_address(), free_address()]}
        tasks = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
        runs = [
            start(given, tmp_path / str(index), TF_CONFIG=json.dumps(task), no_proxy="127.0.0.1")
            for index, task in enumerate(tasks)
        ]
    try:
        printed = [run.communicate(timeout=240) for run in runs]
    finally:
        for run in runs:
            run.kill()
    assert not any(run.returncode for run in runs), printed
    assert not (tmp_path / "1").exists()
    assert_close(json.loads(printed[0][0])["history"]["loss"], single.history["loss"], 2e-3)
    weights = keras.models.load_model(tmp_path / "0/model.keras").get_weights()
    assert_close(weights, single.model.get_weights(), 5e-3, floor=1)
