import json
import re

import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import ROOT, chain, noise

X = noise(16, 6, 6, 2)


@pytest.fixture
def model():
    conv = layers.Conv2D(4, 3, name="<img src=x>$a^$")
    return chain(X.shape[1:], conv, layers.BatchNormalization(name="<b>"), layers.Dense(3))


def test_the_page_has_the_figures_and_keeps_names_as_text(model, path):
    report = ll.export(model, path, "int8", X)
    snr = ll.compare(model, path, X[2::4]).layers[1].snr_db  # The samples that are set aside.
    model.set_weights([0 * weight for weight in model.get_weights()])
    page = report.to_html()
    (row,) = re.findall(r"<tr><td>0</td><td>&lt;img src=x&gt;.*", page)
    assert f">{4 * 4 * 4 * 18:,}<" in row and f">{snr:.1f}<" in row
    assert f"peak is {6 * 6 * 2 + 4 * 4 * 4} bytes" in page and "&lt;b&gt;" in page
    assert not re.search(r"<img|<b>|<script|(src|href)=.http", page)
    assert report._repr_html_().count("<svg") == 1


def test_every_command_prints_json(model, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m.keras")
    np.save("x.npy", X)

    def data(words):
        return json.loads(command(*words.split(), "--json"), parse_constant=pytest.fail)

    exported = data("export m.keras --precision int8 --samples x.npy --report r.html")
    assert exported["size_bytes"] == (tmp_path / "m.tflite").stat().st_size
    assert (tmp_path / "r.html").read_text().startswith("<!DOCTYPE html>")
    assert data("inspect m.tflite")["macs"] == exported["macs"]
    assert data("bench m.tflite")[0]["latency_ms"] > 0
    assert data("compare m.keras m.tflite --samples x.npy")["snr_db"] > 30
    assert data("dump m.keras -o dumps")["x.txt"] == [1, 2, 6, 6]
    assert not data("compare m.keras dumps")["diverges"]
    assert data("generate-c m.tflite")["ram_bytes"] > 0


def test_the_page_gives_each_op_of_a_last_layer_its_own_error(path):
    model = chain((8,), layers.Dense(40, "softmax", name="head"))
    page = ll.export(model, path, "int8", noise(64, 8)).to_html()
    dense, softmax = (
        re.findall(r">([\d.]+)</td>", re.search(f"<td>{op}</td>.*", page)[0])
        for op in ("FULLY_CONNECTED", "SOFTMAX")
    )
    # Steps of 1/256 are coarse for 40 probabilities.
    assert float(softmax[-1]) < float(dense[-1]) - 5


def test_a_page_opens_with_what_matters_and_blames_nobody_for_an_exact_file(path):
    model = chain((4,), layers.ReLU(name="$only$"))
    report = ll.export(model, path, "float16")
    top, _, rest = report.to_html().partition("<h2>")
    assert "<h1>model.tflite</h1>" in top and ">Good<" in top and "exact" in top
    assert "cost most" not in rest and ">$only$</text>" in rest
    assert "$only$: exact" in str(report) and "inf" not in str(report)


def test_the_version_is_that_of_the_changelog(command, capsys):
    with pytest.raises(SystemExit):
        command("--version")
    assert capsys.readouterr().out == f"lingvo-lite {ll.__version__}\n"
    assert f"\n## {ll.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
