"""A bug of ours is printed as one, and a user's mistake never is."""

import keras
import numpy as np
import pytest

from lingvo_lite.common import files
from lingvo_lite.hyperparams import values
from lingvo_lite.importers.caffe.call import Call
from lingvo_lite.runtime import timing
from tests.helpers import ROOT

FORMAT_1 = ROOT / "tests/released/format_1"
NET = """
input: "x" input_shape { dim: 1 dim: 2 }
layer { name: "out" type: "%s" bottom: "x" top: "out" }
"""


# Each bug is made by putting a library's function, or a wrong result, where our code expects more.
@pytest.mark.parametrize(
    ("owner", "name", "wrong", "words", "symptom"),
    [
        (timing, "interleaved_ms", lambda _: [], "bench step.tflite", "ValueError: zip()"),
        (files, "read", np.float32, "inspect step.tflite", "ValueError: could not convert"),
        (files, "read", keras.activations.get, "inspect step.tflite", "Could not interpret"),
        (files, "read", None, "inspect step.tflite", "TypeError"),
        (values, "read", int, "train params.txt --show", "invalid literal"),
        (values, "read", int, "export float.keras -o {tmp}/m.tflite", "invalid literal"),
        (values, "read", complex, "train {root}/params/digits.py --set seed=one", "complex()"),
        (
            Call,
            "own",
            staticmethod(lambda *_, **__: int),
            "dump {tmp}/n.prototxt -o {tmp}",
            "ValueError",
        ),
    ],
)
def test_a_bug_gets_a_traceback(command, monkeypatch, tmp_path, owner, name, wrong, words, symptom):
    (tmp_path / "n.prototxt").write_text(NET % "ReLU")
    monkeypatch.chdir(FORMAT_1)
    monkeypatch.setattr(owner, name, wrong)
    printed = command(*(w.format(tmp=tmp_path, root=ROOT) for w in words.split()), status=70)
    assert printed.startswith("Traceback") and symptom in printed
    assert printed.splitlines()[-1].startswith("internal error: this is a bug in lingvo_lite")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def experiment(:", "invalid syntax"),
        ("def experiment(size): pass", "missing 1 required"),
        ("import numpy\ndef experiment(): numpy.ones(2).reshape(3)", "line 2: cannot reshape"),
        ("import lingvo_lite as ll\nll.Params().size = 1", "line 2"),
        ("import lingvo_lite as ll\nll.models.ds_cnn(chanels=1)", "line 2"),
    ],
)
def test_a_mistake_in_an_experiment_gets_a_message(command, tmp_path, code, message):
    (tmp_path / "wrong.py").write_text(code)
    printed = command("train", tmp_path / "wrong.py", status=1)
    assert printed.startswith("error: ") and message in printed and "Traceback" not in printed


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("data.shift=(1,1,1,1)", "Digits: shift=(1, 1, 1, 1) has more axes"),  # In traced code.
        ("data.cls=1", "must be Params"),
        ("qat.qdomain=1", "qat.qdomain=1 must be Params"),
        ("model.layers=(9,9)", "model.layers=(9, 9) must be a list"),
        ("model.layers[0].params_init.seed=0.5", "seed=0.5 must be a whole number"),
    ],
)
def test_a_wrong_setting_gets_one_line(command, tmp_path, assignment, message):
    printed = command(
        "train", ROOT / "params/digits.py", "--set", assignment, "-o", tmp_path, status=1
    )
    last_line = printed.splitlines()[-1]  # The table of classes may come before it.
    assert last_line.startswith("error: ") and message in last_line and "Traceback" not in printed


def test_a_plugin_that_fails_later_is_named(command, tmp_path):
    (tmp_path / "net.prototxt").write_text(NET % "Faulty")
    (tmp_path / "faulty.py").write_text(
        "import lingvo_lite as ll\nll.caffe.register('Faulty')(lambda layer, x: {}['gain'])"
    )
    words = "export", tmp_path / "net.prototxt", "--plugin", tmp_path / "faulty.py"
    assert "faulty.py', line 2: KeyError: 'gain'" in command(*words, status=1)
