"""A keyword spotter with PCEN features, as a release stored it."""

import subprocess
from pathlib import Path

import keras
import pytest

import lingvo_lite as ll

FILES = Path(__file__).parent / "format_1_pcen"


@pytest.mark.parametrize("is_exported_again", [False, True])
def test_it_becomes_c_that_hears(tmp_path, is_exported_again):
    path = tmp_path / "again.tflite" if is_exported_again else FILES / "model.tflite"
    if is_exported_again:
        ll.export(keras.models.load_model(FILES / "model.keras"), path, stream_frames=2)
    ll.generate_c(path, tmp_path)
    subprocess.run(["gcc", "net.c", "examples/net_wav.c", "-lm"], cwd=tmp_path, check=True)
    heard = subprocess.check_output([tmp_path / "a.out", FILES / "down_up.wav"], text=True)
    assert heard == (FILES / "heard.txt").read_text()
    assert [line.split()[-1] for line in heard.splitlines()] == ["down", "up"]


def test_its_params_open_whole():
    text = (FILES / "params.txt").read_text()
    assert set(text.splitlines()) <= set(ll.Params.Load(text).ToText().splitlines())
