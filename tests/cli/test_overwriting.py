"""No command or call replaces a file that it reads, or a saved model."""

import os
from pathlib import Path

import numpy as np
import pytest
from keras import layers
from PIL import Image

import lingvo_lite as ll
from tests.helpers import chain, noise

EXPERIMENT = """
import lingvo_lite as ll
def experiment():
    data = ll.training.Npz.Params().Set(path="data.npz")
    last = ll.layers.InnerProductLayer.Params().Set(name="out")
    model = ll.models.Sequence.Params().Set(name="net", layers=[last])
    return ll.training.Experiment.Params().Set(data=data, model=model, epochs=1)
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Returns a model, and works in a folder with a file of each kind that a command reads."""
    monkeypatch.chdir(tmp_path)
    model = chain((2, 2, 3), layers.Flatten(), layers.Dense(2))
    model.save("m.keras")
    np.save("x.npy", noise(8, 2, 2, 3))
    np.savez("data.npz", x=noise(30, 6, 5), y=list("abc") * 10)
    os.mkdir("photos")
    Image.new("RGB", (2, 2)).save("photos/a.png")
    texts = {"names.txt": "a\nb\n", "own.py": EXPERIMENT, "columns.csv": "name,mean,std\n"}
    for name, text in (texts | {"n.prototxt": "name: 'n'", "weights.bin": "\n\x01n"}).items():
        Path(name).write_text(text)
    return model


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("line", "read", "written"),
    [
        ("export m.keras", "m.keras", "m.tflite"),
        ("export n.prototxt --weights weights.bin -o out", "weights.bin", "out"),
        ("export m.keras --samples x.npy -o out", "x.npy", "out"),
        ("export m.keras --samples photos -o out", "photos/a.png", "out"),
        ("export m.keras --samples x.npy -o out", "columns.csv", "out"),
        ("export m.keras --labels names.txt --c-array m.h --target micro", "names.txt", "m.h"),
        ("export m.keras --plugin own.py --report r.html", "own.py", "r.html"),
        ("dump m.keras --samples x.npy -o . --format txt", "x.npy", "x.txt"),
        ("train own.py -o .", "own.py", "params.txt"),
        ("train own.py -o .", "data.npz", "model.tflite"),
        ("train own.py --report r.html", "data.npz", "r.html"),
    ],
)
def test_a_command_keeps_what_it_reads(model, command, link, line, read, written):
    link(read, written)
    before = contents()
    assert f"itself ('{read}')" in command(*line.split(), status=1)
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "export m.keras --labels names.txt -o photos/../names.txt",
        "export m.keras -o r.html --report r.html",
        "dump m.keras --samples x.npy -o . --format npy",
    ],
)
def test_a_path_cannot_be_given_twice(model, command, line):
    before = contents()
    assert "itself" in command(*line.split(), status=1)
    assert contents() == before


def test_a_run_from_its_own_params_keeps_them(model, command):
    command("train", "own.py", "-o", "run")
    text = Path("run/params.txt").read_text()
    command("train", "run/params.txt", "--set", "seed=5", "-o", "run")
    assert Path("run/previous/1/params.txt").read_text() == text


def test_the_c_does_not_replace_its_file(model):
    ll.export(model, "net.h")
    before = contents()
    with pytest.raises(ValueError, match="'net.h' is the model itself"):
        ll.generate_c("net.h", ".")
    assert contents() == before


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "x.npy", "n.prototxt", "photos"])
def test_an_export_keeps_a_saved_model(model, name):
    model.save_weights("m.weights.h5")
    os.symlink(name, "link.tflite")
    before = contents()
    for path in name, "link.tflite":
        with pytest.raises(ValueError, match=f"'{path}' is a .*does not replace"):
            ll.export(model, path)
    with pytest.raises(ValueError, match="does not replace"):
        ll.export(model, "m.tflite", target="micro", c_array=name)
    assert contents() == before


def test_an_export_replaces_an_export(model):
    ll.export(model, "m.pb", labels=["a", "b"])  # The labels make it a zip archive too.
    assert ll.export(model, "m.pb").size_bytes == os.path.getsize("m.pb")
