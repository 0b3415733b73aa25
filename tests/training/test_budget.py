import dataclasses
import json
import re

import keras
import numpy as np
import pytest

import lingvo_lite as ll
from lingvo_lite.training import budget
from lingvo_lite.training.loop.distillation import Learner, Teacher
from lingvo_lite.training.tasks.tasks import OneClass
from tests.helpers import assert_close, chain, noise

pytestmark = pytest.mark.usefixtures("unrehearsed")


def dense_net(shape, classes):
    return chain(shape, keras.layers.Dense(64, "relu"), keras.layers.Dense(classes))


@pytest.fixture
def params(tmp_path):
    x = noise(80, 40)
    np.savez(tmp_path / "data.npz", x=x, y=x[:, 0] > 0)
    data = ll.training.Npz.Params().Set(path=str(tmp_path / "data.npz"))
    return ll.training.Experiment.Params().Set(data=data, model=dense_net, epochs=1)


def test_the_command_names_the_c_that_fits_a_stream(command, tmp_path):
    np.savez(tmp_path / "data.npz", x=noise(40, 6, 4), y=[0, 1] * 20)
    p = ll.training.Experiment.Params().Set(
        data=ll.training.Npz.Params().Set(path=str(tmp_path / "data.npz")),
        model=ll.models.tcn((6, 4, 1), channels=128, dilations=(1,)),
        epochs=1,
        stream_frames=1,
    )
    (tmp_path / "mine.txt").write_text(p.ToText())
    limits = ["budget.flash_bytes=14000", "budget.ram_bytes=2000", "budget.cpu=cortex-m4"]
    printed = command("train", tmp_path / "mine.txt", "-o", tmp_path, "--set", *limits)
    words = re.search(r"lingvo-lite (generate-c .*)", printed)[1].split()
    c = json.loads(command(*words, "-o", tmp_path, "--json"))
    assert 9000 < c["flash_bytes"] <= 14000
    ram_bytes = c["ram_bytes"] + 6  # The input and the output.
    assert f"{c['flash_bytes']:,} of 14,000 bytes of flash, {ram_bytes:,} of 2,000" in printed


def test_a_file_has_the_macs_that_the_run_reports(params, tmp_path):
    params.budget.macs = 1000
    result = params.Instantiate().run(tmp_path)
    kernels = [w for w in keras.models.load_model(tmp_path / "model.keras").weights if w.ndim > 1]
    assert result.usage.used["macs"] == sum(np.prod(w.shape) for w in kernels) <= 1000


@pytest.mark.parametrize("growth", [300, 1000])
def test_a_file_that_grew_is_shrunk_again_or_refused(growth, params, tmp_path, monkeypatch, capsys):
    measure = budget.Budget._usage

    def grown(*arguments):
        usage = measure(*arguments)
        return dataclasses.replace(usage, used={"macs": usage.used["macs"] + growth})

    monkeypatch.setattr(budget.Budget, "_usage", grown)
    params.budget.macs = 1400
    if growth == 300:
        result = params.Instantiate().run(tmp_path)
        assert result.usage.used["macs"] <= 1400
        assert len(result.history["loss"]) == 3
    else:
        monkeypatch.setattr("lingvo_lite.training.experiment._ATTEMPTS_TO_FIT", 1)
        with pytest.raises(ValueError, match=r"over its budget .* of 1,400 MACs"):
            params.Instantiate().run(tmp_path)
        assert "Epoch 1/2" in capsys.readouterr().out
        assert not (tmp_path / "model.tflite").exists()
        params.budget.macs = 4000
        assert len(params.Instantiate().run(tmp_path).history["loss"]) == 2
        assert "Epoch 1/2" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 16000}, "budget.flash_bytes=16000"),
        ({"budget.flash_bytes": 0}, "flash_bytes=0 must be a whole number"),
        ({"budget.cpu": "cortex_m4"}, "cortex-m4"),
        ({"budget.optimize": "size"}, "optimize='size' is unknown"),
        ({"budget.ram_bytes": 8000, "precision": "float32"}, "must be 'int8'"),
    ],
)
def test_a_wrong_budget_is_refused_before_training(settings, message, params):
    with pytest.raises(ValueError, match=message):
        params.Set(**settings).Instantiate()


def log_softmax(logits):
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def test_the_learner_adds_the_softened_divergence_and_trains_only_the_student():
    student, teacher = dense_net((5,), 3), dense_net((5,), 3)
    x, y = 4 * noise(8, 5), np.arange(8) % 3
    ours, theirs = student(x).numpy(), teacher(x).numpy()
    wanted, given = log_softmax(theirs / 3), log_softmax(ours / 3)
    divergence = (np.exp(wanted) * (wanted - given)).sum(1).mean()
    want = -log_softmax(ours)[range(8), y].mean() + 0.5 * 9 * divergence
    student.compile("sgd", **OneClass().compile_options())
    learner = Learner(student, OneClass(), Teacher(teacher, weight=0.5, temperature=3))
    assert_close(learner.train_step((x, y))["loss"], want, 1e-5)
    np.testing.assert_array_equal(teacher(x), theirs)
    assert np.abs(student(x) - ours).max() > 1e-3
