"""--samples with pictures and sensor logs."""

import argparse
import json
import types

import keras
import numpy as np
import pytest
from PIL import Image

import lingvo_lite as ll
from lingvo_lite.cli import inputs, samples
from tests.helpers import chain

COLOURS = np.array([[0, 51, 255], [255, 102, 0]])
TO_ONE = ["--normalization", "0,255"]


@pytest.fixture
def photos(tmp_path):
    for index, name in enumerate(["cat/a.png", "dog/b.TIFF"]):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True)
        Image.new("RGB", (9, 7), tuple(COLOURS[index])).save(path)
    (tmp_path / "photos/index.csv").write_text("file,width\na.png,9\n")
    return tmp_path / "photos"


@pytest.fixture
def log(tmp_path):
    rows = "".join(f"{20 * row};{row},5;{-row}\r\n" for row in range(6))
    (tmp_path / "log.csv").write_text(f"time;x;y\r\n{rows}")
    return tmp_path / "log.csv"


def read(shape, path, *flags, dtype="float32"):
    parser = argparse.ArgumentParser()
    inputs.add_model_flags(parser)
    words = [path.with_name("model.keras"), "--samples", path, *flags]
    model = types.SimpleNamespace(inputs=[keras.Input(shape, dtype=dtype)])
    return samples.read(parser.parse_args(list(map(str, words))), model)


@pytest.mark.parametrize(
    ("flags", "dtype", "wanted"),
    [
        (TO_ONE, "float32", COLOURS / 255),
        ([], "uint8", COLOURS),
        (["--normalization", "127.5,127.5"], "float32", COLOURS / 127.5 - 1),
        (["--normalization", "1,2,3,4,5,6"], "float32", (COLOURS - [1, 2, 3]) / [4, 5, 6]),
    ],
)
def test_pictures_are_resized_and_normalized(photos, flags, dtype, wanted):
    x = read((2, 4, 3), photos, *flags, dtype=dtype)
    assert (x.shape, x.dtype) == ((2, 2, 4, 3), dtype)
    np.testing.assert_allclose(x[:, 1, 2], wanted, atol=1e-5)


def test_pictures_follow_the_models_channels(photos):
    gray = read((2, 4, 1), photos, *TO_ONE)[:, 0, 0, 0]
    np.testing.assert_allclose(gray, COLOURS @ [0.299, 0.587, 0.114] / 255, atol=1 / 255)
    first = read((3, 2, 4), photos, "--channels-first", *TO_ONE)
    np.testing.assert_allclose(first[:, :, 0, 0], COLOURS / 255, atol=1e-6)


def test_a_damaged_picture_is_skipped_with_a_warning(photos):
    (photos / "page.jpg").write_text("<html>")
    with pytest.warns(UserWarning, match="page.jpg"):
        assert len(read((2, 4, 3), photos, *TO_ONE)) == 2


@pytest.mark.parametrize(
    ("shape", "flags", "dtype", "message"),
    [
        ((5,), [], "float32", "holds pictures, but the model takes"),
        ((None, None, 3), [], "float32", "one input of a fixed size"),
        ((2, 4, 3), ["--normalization", "0,0"], "float32", "std above 0"),
        ((2, 4, 3), ["--normalization", "128,128"], "uint8", "type uint8"),
    ],
)
def test_pictures_that_do_not_suit_the_model_are_refused(photos, shape, flags, dtype, message):
    with pytest.raises(ValueError, match=message):
        read(shape, photos, *flags, dtype=dtype)


def test_a_log_gives_windows_or_rows(log):
    rows = [[row + 0.5, -row] for row in range(6)]
    assert read((4, 2), log).tolist() == [rows[:4], rows[2:]]
    assert read((2,), log).tolist() == rows


def test_no_window_joins_two_takes(log):
    log.write_text("x\n1\n2\n3\n\n4\n5\n")
    assert read((2, 1), log)[..., 0].tolist() == [[1, 2], [2, 3], [4, 5]]


def test_the_columns_beside_a_model_choose_and_scale(log):
    log.with_name("columns.csv").write_text("column,mean,std\ny,1,2\n")
    assert read((6, 1), log).ravel().tolist() == [(-row - 1) / 2 for row in range(6)]


@pytest.mark.parametrize(
    ("shape", "message"), [((4, 3), "3 columns, but .* gives 2"), ((7, 2), "no 7 complete rows")]
)
def test_a_log_that_does_not_suit_the_model_is_refused(log, shape, message):
    with pytest.raises(ValueError, match=message):
        read(shape, log)


def test_export_compare_and_dump_take_pictures(command, photos, path):
    saved = path.with_suffix(".keras")
    chain((2, 4, 3), keras.layers.AveragePooling2D(2)).save(saved)
    flags = ["--samples", photos, "--normalization", "127.5,127.5"]
    command("export", saved, "--precision", "int8", *flags)
    x = np.broadcast_to((COLOURS / 127.5 - 1)[:, None, None], (2, 2, 4, 3))
    np.testing.assert_allclose(ll.Runner(path)(x)[:, 0, 0], x[:, 0, 0], atol=0.01)
    assert json.loads(command("compare", saved, path, "--json", *flags))["worst"]
    command("dump", path, "-o", path.with_name("dump"), *flags)
    command("compare", saved, path.with_name("dump"), "--tolerance", 0.05, *flags)
