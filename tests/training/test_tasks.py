"""Regression and several labels, and what a run reports of its file."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics

import lingvo_lite as ll
from lingvo_lite.training.loop.distillation import Teacher
from lingvo_lite.training.tasks import tasks
from tests.helpers import assert_close, chain, noise

X = noise(300, 4)


def experiment(folder, y, task, **settings):
    np.savez(folder / "data.npz", x_train=X[:240], y_train=y[:240], x_test=X[240:], y_test=y[240:])
    data = ll.training.Npz.Params().Set(path=str(folder / "data.npz"), task=task)
    layers = [
        ll.layers.FCLayer.Params().Set(name="hidden", input_dim=4, output_dim=32),
        ll.layers.InnerProductLayer.Params().Set(name="out"),
    ]
    model = ll.models.Sequence.Params().Set(name="net", layers=layers)
    p = ll.training.Experiment.Params().Set(data=data, model=model, batch_size=16, epochs=5)
    return p.Set(learning_rate=0.03, **settings)


def test_raw_units_survive_shrinking_and_int8(tmp_path):
    y = np.stack([101_325 + 50 * X[:, 0], 0.002 * (X[:, 1] - X[:, 2])], 1).astype(np.float32)
    p = experiment(tmp_path, y, "values", **{"budget.macs": 100, "qat.epochs": 1})
    result = p.Instantiate().run(tmp_path)
    got, want = ll.Runner(tmp_path / "model.tflite")(X[240:]), y[240:].astype(float)
    figures = list(result.class_metrics.values())
    for key, measure in (("r2", metrics.r2_score), ("mae", metrics.mean_absolute_error)):
        theirs = measure(want, got, multioutput="raw_values")
        np.testing.assert_allclose([f[key] for f in figures], theirs, 1e-6)
    assert min(f["r2"] for f in figures) > 0.98
    assert result.usage.used["macs"] <= 100 and result.unpruned_metrics["r2"] > 0.98
    assert np.isnan(result.file_accuracy) and result.confusion is None
    saved = keras.models.load_model(tmp_path / "model.keras")(X[240:])
    assert_close(result.model_metrics["r2"], metrics.r2_score(want, saved), 1e-5)


def test_the_command_reports_each_label(command, tmp_path):
    y = X[:, :3] > [0, 0.5, 1]
    (tmp_path / "mine.txt").write_text(experiment(tmp_path, y, "labels").ToText())
    flags = ["-o", tmp_path, "--json", "--set", "class_weights=balanced"]
    printed = json.loads(command("train", tmp_path / "mine.txt", *flags))
    got = ll.Runner(tmp_path / "model.tflite")(X[240:]) > 0
    ours = [list(figures.values()) for figures in printed["class_metrics"].values()]
    assert_close(
        np.transpose(ours), np.array(metrics.precision_recall_fscore_support(y[240:], got))
    )
    assert printed["file_accuracy"] == (got == y[240:]).mean() > 0.9


def test_an_experiment_on_pictures_gives_a_file_for_mediapipe(command, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (100, 4, 4, 3), np.uint8)
    np.savez(tmp_path / "data.npz", x=pixels, y=["cat", "dog"] * 50)
    p = ll.training.Experiment.Params().Set(
        data=ll.training.Npz.Params().Set(path=str(tmp_path / "data.npz")),
        model=lambda shape, n: chain(shape, keras.layers.Flatten(), keras.layers.Dense(n)),
    )
    p.Set(epochs=1, float_io=True).Instantiate().run(tmp_path)
    printed = command("inspect", tmp_path / "model.tflite")
    assert "'cat', 'dog'" in printed and "/ 255" in printed and "MediaPipe" not in printed


def test_a_saved_regression_exports_as_it_did_in_the_run(tmp_path):
    y = np.stack([1013 + 5 * X[:, 0], 0.5 + 0.1 * X[:, 1]], 1).astype(np.float32)
    result = experiment(tmp_path, y, "values").Instantiate().run(tmp_path)
    model = ll.load_model(tmp_path / "model.keras")
    again = ll.export(model, tmp_path / "again.tflite", "int8", X, tolerance=1e3)
    assert (again.ops, again.float_ops) == (result.report.ops, result.report.float_ops)
    assert (np.std(ll.Runner(again.path)(X) - model(X), 0) < 0.05 * y.std(0)).all()


@pytest.mark.parametrize(("task", "ending"), [("class", "softmax"), ("labels", "sigmoid")])
def test_probabilities_train_as_their_logits_do(task, ending, tmp_path, request):
    def run(activation):
        p = experiment(tmp_path, X[:, :3].argmax(1) if task == "class" else X[:, :3] > 0.5, task)
        dense = keras.layers.Dense
        p.model = lambda shape, n: chain(shape, dense(16, "relu"), dense(n, activation))
        p.Set(epochs=2, class_weights="balanced", **{"budget.macs": 80, "qat.epochs": 1})
        return p.Instantiate().run(tmp_path / str(activation))

    ours = run(ending)
    request.getfixturevalue("unrehearsed")
    of_logits = run(None)
    for key in ("loss", "val_loss", "accuracy"):
        assert_close(ours.history[key], of_logits.history[key], 0.02)
    assert abs(ours.file_accuracy - of_logits.file_accuracy) < 0.04
    want = keras.activations.get(ending)(of_logits.model(X))
    assert np.abs(ll.Runner(ours.report.path)(X) - want).mean() < 0.01


def test_frozen_weights_stay_frozen_through_all_phases(tmp_path):
    def network(shape, classes):
        frozen = keras.layers.Dense(8, trainable=False, name="frozen")
        norm = keras.layers.BatchNormalization(trainable=False)
        return chain(shape, frozen, norm, keras.layers.ReLU(), keras.layers.Dense(classes))

    def note(logs):
        seen.append(callback.model.get_layer("frozen").get_weights()[:2])

    seen, callback = [], keras.callbacks.LambdaCallback(on_train_begin=note, on_train_end=note)
    p = experiment(tmp_path, X[:, 0] > 0, "class", **{"budget.macs": 40, "qat.epochs": 1})
    p.Set(model=network, epochs=1, callbacks=[callback]).Instantiate().run(tmp_path)
    assert len(seen) == 6
    assert_close(seen[1::2], seen[::2], 0)


@pytest.mark.parametrize(
    ("task", "activation"), [("class", "sigmoid"), ("labels", "softmax"), ("values", "relu")]
)
def test_a_wrong_last_activation_is_refused(task, activation, tmp_path):
    p = experiment(tmp_path, X[:, 0] > 0 if task == "class" else X[:, :2] > 0, task)
    p.model = lambda shape, n: chain(shape, keras.layers.Dense(n, activation))
    with pytest.raises(ValueError, match=f"ends with the activation {activation.upper()}"):
        p.Instantiate().run(tmp_path)


def test_a_teacher_of_labels_is_matched_label_by_label():
    teacher, logits = chain((4,), keras.layers.Dense(3)), 3 * noise(300, 3)
    p, q = (1 / (1 + np.exp(-y / 2)) for y in (teacher(X).numpy(), logits))
    divergence = p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
    got = Teacher(teacher, 0.5, 2).loss(tasks.Labels())(X, logits)
    assert_close(got, 0.5 * 4 * divergence.mean(), 1e-4)


def test_a_teacher_of_values_weighs_each_target_by_its_deviation():
    y = (X[:, :2] * [100, 0.1] + [50, 0]).astype(np.float32)
    task = tasks.Values(tf.data.Dataset.from_tensor_slices((X, y)))
    teacher = chain((4,), keras.layers.Dense(2))
    want = np.square((y - y.mean(0)) / y.std(0) - teacher(X)).mean()
    assert_close(Teacher(teacher, 1, 2).loss(task)(X, y), want, 1e-4)
