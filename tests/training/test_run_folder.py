"""A run's folder is always one whole run, and a run replaces nothing that it did not write."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import lingvo_lite as ll
from lingvo_lite.common import run_folder
from lingvo_lite.training.run import run_files
from tests.helpers import chain, noise

X, Y = noise(60, 6, 2), np.array(["cat", "dog"] * 30)


@pytest.fixture
def params(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=X, y=Y)
    last = ll.layers.InnerProductLayer.Params().Set(name="out")
    return ll.training.Experiment.Params().Set(
        data=ll.training.Npz.Params().Set(path="data.npz"),
        model=ll.models.Sequence.Params().Set(name="net", layers=[last]),
        epochs=1,
        precision="float32",
    )


def run(params, **settings):
    return params.Copy().Set(**settings).Instantiate().run("run")


def contents(folder="run"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


class Interrupt(keras.callbacks.Callback):
    """Presses Ctrl-C as the second epoch begins, if the run began with the first."""

    def on_train_begin(self, logs):
        self.seen = []

    def on_epoch_begin(self, epoch, logs):
        self.seen.append(epoch)
        if self.seen == [0, 1]:
            raise KeyboardInterrupt


def interrupt(params):
    with pytest.raises(KeyboardInterrupt):
        params.Set(epochs=2, callbacks=[Interrupt()]).Instantiate().run("run")


def test_a_new_run_moves_a_finished_one_aside_with_its_report(params, command):
    Path("mine.txt").write_text(params.ToText())
    words = ["train", "mine.txt", "-o", "run", "--report", "run/report.html"]
    command(*words)
    first = contents()
    assert all(run_folder.is_run_file(Path("run", name)) for name in run_folder.RESULTS)
    Path("run/notes.html").write_text("mine")
    assert "run/previous/1" in command(*words, "--set", "seed=1")
    assert contents("run/previous/1") == first
    assert contents().keys() == {*first, "notes.html"}
    assert contents()["model.tflite"] != first["model.tflite"]
    assert not run_folder.is_run_file("run/notes.html")
    assert "is no report of a run" in command(*words[:-1], "run/notes.html", status=1)
    assert Path("run/notes.html").read_text() == "mine"


@pytest.mark.parametrize("name", [*run_folder.RESULTS, run_folder.CHECKPOINT])
def test_a_file_of_the_user_is_not_replaced(params, name, capsys):
    Path("run").mkdir()
    with Path("run", name).open("wb") as file:
        np.save(file, X)
    before = contents()
    assert not run_folder.is_run_file(Path("run", name))
    with pytest.raises(ValueError, match=f"'run/{name}' is no .* Move it away"):
        run(params)
    assert contents() == before and "Epoch" not in capsys.readouterr().out


def test_a_callback_cannot_write_a_file_of_the_run(params):
    with pytest.raises(ValueError, match="the file of the callback ModelCheckpoint"):
        run(params, callbacks=[keras.callbacks.ModelCheckpoint("run/model.keras")])


def test_a_run_that_fails_at_its_very_end_leaves_the_earlier_one(params, monkeypatch):
    run(params)
    before, replace = contents(), Path.replace
    np.savez("data.npz", x=X, y=["ant", "bee"] * 30)

    def failing(source, target):
        if source.parent.name.startswith(".") and target == Path("run/params.txt"):
            raise OSError(28, "No space left on device")
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(ValueError, match="No space left"):
        patch.setattr(Path, "replace", failing)
        run(params)
    assert contents().keys() - before.keys() == {"checkpoint.npz"}
    assert before.items() <= contents().items()
    assert run(params, float_io=True).report.path == "run/model.tflite"
    assert contents()["labels.txt"] == b"ant\nbee\n"


def test_a_folder_is_busy_until_its_run_dies(params):
    code = "import filelock\nwith filelock.FileLock('run/.training.lock'): input('.')"
    with run_files.occupying(Path("run")), pytest.raises(ValueError, match="Another run"):
        run(params)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        other.stdout.read(1)
        with pytest.raises(ValueError, match="Another run is training in 'run'"):
            run(params)
        other.send_signal(signal.SIGKILL)
    run(params)
    assert sorted(os.listdir("run")) == sorted(run_folder.RESULTS)


def test_a_run_resumes_only_on_the_same_data_and_split(params):
    def save(x=X, y=Y, order=range(60)):
        x, y = x[order], y[order]
        np.savez("data.npz", x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])

    save()
    interrupt(params)
    nudged = X.copy()
    nudged[7, 0, 0] += 0.001
    for change in (
        {"y": np.char.replace(Y, "cat", "cow")},
        {"y": np.roll(Y, 1)},
        {"x": nudged},
        {"order": np.roll(range(60), 2)},
    ):
        save(**change)
        with pytest.raises(ValueError, match="other data: the .* changed. Delete it"):
            run(params)
    save()
    assert len(run(params).history["loss"]) == 2


def test_data_that_is_augmented_at_random_resumes(params):
    examples = tf.data.Dataset.from_tensor_slices((X, np.arange(60) % 2))
    rng = np.random.default_rng(0)

    def noisy(x, y):
        return x + tf.reshape(
            tf.numpy_function(lambda: np.float32(rng.random()), [], x.dtype), []
        ), y

    params.data = ll.training.Datasets.Params()
    params.data.Set(train=examples.take(40).map(noisy), test=examples.skip(40))
    interrupt(params)
    assert len(run(params).history["loss"]) == 2


def same_padding(shape, classes):
    body = layers.Conv2D(4, (3, 1), padding="same"), layers.GlobalAveragePooling2D()
    return chain(shape, *body, layers.Dense(classes))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stream_frames": 1}, "cannot be streamed"),
        ({"stream_frames": 1, "qat.epochs": 1}, "cannot be streamed"),
        ({"budget.macs": 1}, "macs=1 is out of reach"),
    ],
)
def test_what_would_refuse_the_file_is_found_before_training(params, settings, message, capsys):
    with pytest.raises(ValueError, match=message):
        run(params, model=same_padding, precision="int8", **settings)
    assert "Epoch" not in capsys.readouterr().out and not os.listdir("run")


def test_a_model_that_starts_at_zero_is_not_refused(params):
    def network(shape, classes):
        last = layers.Dense(classes, kernel_initializer="zeros")
        return keras.Sequential([keras.Input(shape), layers.Flatten(), layers.Dense(8), last])

    result = run(params, model=network, precision="int8", **{"budget.macs": 60})
    assert result.usage.used["macs"] <= 60


@pytest.mark.parametrize("name", ["data.tar", "data.py"])
def test_a_huge_experiment_is_refused_by_its_size(params, command, name):
    with open(name, "wb") as file:
        file.truncate(1 << 30)
    assert "has 1,073,741,824 bytes, and the limit" in command("train", name, status=1)
