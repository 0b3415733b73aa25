"""The mean and the scale of a data layer."""

import numpy as np
import pytest

import lingvo_lite as ll
from tests.helpers import assert_close, noise

pytestmark = pytest.mark.filterwarnings("ignore:.*left out the data")

X = 100 + 50 * noise(2, 3, 2, 4)
MEAN = np.arange(90, dtype="<f4").reshape(1, 3, 5, 6)
READER = 'layer { name: "copy" type: "Split" bottom: "data" top: "y" }'


def feed(fields, phase="TEST"):
    head = 'name: "feed" type: "Data" top: "data" top: "label"'
    return f"layer {{ {head} include {{ phase: {phase} }} {fields} }}\n"


def load(folder, text):
    # A BlobProto has num, channels, height and width in fields 1 to 4, and 360 bytes in field 5.
    header = bytes([8, 1, 16, 3, 24, 5, 32, 6, 42, 0xE8, 2])
    (folder / "mean.binaryproto").write_bytes(header + MEAN.tobytes())
    (folder / "net.prototxt").write_text(text + READER)
    shapes = {"data": X.shape}
    return ll.caffe.load(folder / "net.prototxt", None, "channels_first", input_shapes=shapes)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (feed("transform_param { scale: 0.25 mirror: true }"), X / 4),
        (feed('data_param { source: "lmdb" scale: 0.25 }'), X / 4),
        (feed("transform_param { mean_value: 7 }", "TRAIN"), X - 7),
        (feed("") + feed("transform_param { scale: 3 }", "TRAIN"), X),
        ('input: "data"' + feed("transform_param { scale: 3 }", "TRAIN"), X),
        (
            feed("transform_param { scale: 0.5 mean_value: [1, 2, 3] }"),
            (X - np.reshape([1, 2, 3], (3, 1, 1))) / 2,
        ),
    ],
)
def test_the_model_applies_the_data_layer_s_scale_and_mean(text, wanted, tmp_path):
    model = load(tmp_path, text)
    assert_close(model({"data": X})["y"], wanted)
    assert not model.trainable_weights


def test_a_mean_file_is_cropped_in_the_centre_and_exported(tmp_path, path):
    load(tmp_path, feed(""))
    text = feed('transform_param { scale: 2 crop_size: 2 mean_file: "data/mean.binaryproto" }')
    (source := tmp_path / "net.prototxt").write_text(text + READER)
    model = ll.caffe.load(source, None, "channels_first", input_shapes={"data": (1, 3, 2, 2)})
    model.save(tmp_path / "net.keras")
    ll.export(ll.load_model(tmp_path / "net.keras"), path)
    x = X[..., :2]
    assert_close(ll.Runner(path)({"data": x})["y"], 2 * (x - MEAN[:, :, 1:3, 2:4]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('mean_file: "lost"', "no mean_file 'lost'. Put it beside the prototxt"),
        ('mean_file: "net.prototxt"', "no whole .binaryproto"),
        ('mean_file: "mean.binaryproto"', r"for images of \(3, 5, 6\)"),
        ('mean_file: "mean.binaryproto" mean_value: 1', "Keep one"),
        ("mean_value: [1, 2]", "2 of mean_value for 3 channels"),
    ],
)
def test_a_mean_that_cannot_be_applied_is_refused(fields, message, tmp_path):
    with pytest.raises(ValueError, match=f"'feed'.*{message}"):
        load(tmp_path, feed(f"transform_param {{ {fields} }}"))
