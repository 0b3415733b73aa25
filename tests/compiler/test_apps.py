"""The metadata for apps. The oracle is a file that MediaPipe's own writer made."""

import io
import json
import struct
import zipfile

import keras
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from keras import layers

import lingvo_lite as ll
from lingvo_lite import cli
from lingvo_lite.tflite import app_metadata
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import RECORDINGS, assert_close, chain, noise

RECORDING = RECORDINGS / "mediapipe.tflite"
LABELS = ["cat", "dog", "Grünfink 鳥"]
PER_CHANNEL = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]
PIXELS = np.random.default_rng(0).integers(0, 256, (32, 4, 4, 3)).astype("float32")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def classifier(*front, shape=(4, 4, 3), classes=3):
    return chain(shape, *front, layers.Flatten(name="flat"), layers.Dense(classes, name="scores"))


def two_heads():
    left, right = (keras.Input((4, 4, 3), name=name) for name in ("left", "right"))
    x = layers.Flatten()(left + right)
    heads = {"box": 4, "kind": 3, "mood": 3, "side": 2}
    return keras.Model([left, right], {name: layers.Dense(n)(x) for name, n in heads.items()})


class Raw:
    """Walks a flatbuffer by slot numbers, and shares no code with the package."""

    def __init__(self, data, at):
        self.data, self.at = data, at + struct.unpack_from("<I", data, at)[0]

    def number(self, kind, at):
        return struct.unpack_from(f"<{kind}", self.data, at)[0]

    def field(self, slot):
        vtable = self.at - self.number("i", self.at)
        offset = 4 + 2 * slot < self.number("H", vtable) and self.number("H", vtable + 4 + 2 * slot)
        return offset and self.at + offset

    def __getitem__(self, slot):
        return Raw(self.data, self.field(slot)) if self.field(slot) else []

    def __iter__(self):
        return (Raw(self.data, self.at + 4 + 4 * i) for i in range(self.number("I", self.at)))

    def byte(self, slot):
        return self.field(slot) and self.data[self.field(slot)]

    def array(self, dtype):
        return np.frombuffer(self.data, dtype, self.number("I", self.at), self.at + 4)

    def text(self):
        return self.array("u1").tobytes().decode()


def as_apps_see(path):
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    (entry,) = (entry for entry in model.metadata if entry.name == b"TFLITE_METADATA")
    data = bytes(model.buffers[entry.buffer].data)
    root = Raw(data, 0)
    (main,) = root[3]

    def label_file(file):
        with zipfile.ZipFile(path) as archive:
            member = archive.getinfo(file[0].text())
            return file.byte(2), member.compress_type, archive.read(member).decode().splitlines()

    def tensor(table):
        return {
            "content": (table[3].byte(0), table[3][1].byte(0)),
            "units": [
                (u.byte(0), *(u[1][i].array("f").tolist() for i in (0, 1))) for u in table[4]
            ],
            "files": list(map(label_file, table[6])),
        }

    ends = [list(map(tensor, main[slot])) for slot in (2, 3)]
    return {"mark": data[4:8], "parser": root[7].text(), "inputs": ends[0], "outputs": ends[1]}


def test_the_metadata_is_what_mediapipes_writer_makes(path):
    model = classifier()
    report = ll.export(model, path, labels=LABELS, normalization=PER_CHANNEL)
    want = as_apps_see(RECORDING)
    assert want["inputs"][0]["units"] == [(1, *np.float32(PER_CHANNEL).tolist())]
    assert want["outputs"][0]["files"] == [(2, zipfile.ZIP_STORED, LABELS)]
    assert as_apps_see(path) == want
    assert report.size_bytes == path.stat().st_size
    assert "one mean and std for all channels" in str(report)
    assert_close(ll.Runner(path)(PIXELS), model(PIXELS))
    first = path.read_bytes()
    ll.export(model, path, labels=np.array(LABELS), normalization=np.array(PER_CHANNEL))
    assert path.read_bytes() == first
    assert zipfile.ZipFile(path).getinfo("labels.txt").date_time == (1980, 1, 1, 0, 0, 0)


def test_inspect_reads_another_tools_metadata(command):
    data = json.loads(command("inspect", RECORDING, "--json"))
    assert data["labels"] == {"scores": LABELS}
    assert data["normalization"] == {"x": {"mean": PER_CHANNEL[0], "std": PER_CHANNEL[1]}}
    printed = command("inspect", RECORDING)
    assert "scores: 'cat', 'dog', 'Grünfink 鳥'" in printed
    assert "x: (pixel - [123.7, 116.3, 103.5]) / [58.4, 57.1, 57.4]" in printed


def test_labels_print_in_a_narrow_encoding(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", stream)
    assert cli.main(["inspect", str(RECORDING)]) == 0
    assert "'Grünfink ?'" in stream.buffer.getvalue().decode("cp1252")


def test_inspect_goes_on_without_the_archive(path, capsys):
    content = RECORDING.read_bytes()
    path.write_bytes(content[: content.index(b"PK\3\4")])
    assert cli.main(["inspect", str(path)]) == 0
    printed = capsys.readouterr()
    assert "FULLY_CONNECTED" in printed.out and "'labels.txt' is missing" in printed.err


def test_damaged_metadata_is_refused_or_read():
    content = RECORDING.read_bytes()
    entry = ModelFile(content).entry(app_metadata.ENTRY_NAME)
    start, refused = content.index(entry), 0
    for at in [*range(start, start + len(entry)), *range(content.index(b"PK\3\4"), len(content))]:
        damaged = content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]
        try:
            app_metadata.read(ModelFile(damaged), damaged)
        except ValueError as error:
            assert "The metadata of the model cannot be read" in str(error)
            refused += 1
    assert refused > 100


def test_weights_that_look_like_an_archive_stay_whole():
    content = b"weights" + b"PK\5\6" + bytes(18)
    assert app_metadata.append_files(content, {"labels.txt": "cat\n"}).startswith(content)


def test_an_int8_file_keeps_its_ports_and_runs_everywhere(path, tmp_path, command):
    model, x, plain = classifier(), PIXELS / 127.5 - 1, tmp_path / "plain.tflite"
    for_apps = {"labels": LABELS, "normalization": (127.5, 127.5)}
    header = tmp_path / "model.h"
    report = ll.export(model, path, "int8", x, target="micro", c_array=header, **for_apps)
    assert "float_io=True" in str(report)
    assert f"MODEL_BYTES {path.stat().st_size}\n" in header.read_text()
    assert json.loads(command("inspect", path, "--json"))["inputs"][0]["stored_dtype"] == "int8"
    assert "MediaPipe" not in str(ll.export(model, plain, "int8", x, target="micro"))
    assert b"TFLITE_METADATA" not in plain.read_bytes()
    for runtime in ("litert", "micro"):
        np.testing.assert_array_equal(ll.Runner(path, runtime)(x), ll.Runner(plain, runtime)(x))
    assert ll.compare(model, path, x).layers[-1].snr_db > 30
    assert ll.generate_c(path, tmp_path / "c").ram_bytes == ll.generate_c(plain, tmp_path).ram_bytes
    assert "MediaPipe" not in str(ll.export(model, path, "int8", x, float_io=True, **for_apps))


def test_several_inputs_and_outputs(path):
    model = two_heads()
    labels = {"mood": LABELS, "side": ["l", "r"]}
    report = ll.export(model, path, labels=labels, normalization={"right": (0, 255)})
    seen = as_apps_see(path)
    assert [tensor["units"] for tensor in seen["inputs"]] == [[], [(1, [0], [255])]]
    names = [[file[2] for file in tensor["files"]] for tensor in seen["outputs"]]
    assert names == [[], [], [LABELS], [["l", "r"]]]
    assert "a single input" in str(report)
    assert "side: 'l', 'r'" in str(ll.export(model, path, labels=["l", "r"]))
    for options, message in [
        ({"labels": LABELS}, r"fit 2 of the outputs .* labels=\{'kind'"),
        ({"labels": ["a"]}, "fit none of the outputs"),
        ({"normalization": (0, 1)}, r"any of the inputs \['left', 'right'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            ll.export(model, path, **options)


def test_a_streaming_file_lists_its_states(path):
    model = chain((None, 2), layers.Conv1D(3, 2, padding="causal"))
    report = ll.export(model, path, stream_frames=1, labels=LABELS)
    seen = as_apps_see(path)
    assert len(seen["inputs"]) == 2 and "MediaPipe" not in str(report)
    assert [tensor["files"] for tensor in seen["outputs"]] == [[(2, 0, LABELS)], []]
    assert_close(ll.Stream(path, threads=2)(noise(1, 5, 2)), model(noise(1, 5, 2)))
    with pytest.raises(ValueError, match="stream_frames"):
        ll.export(model, path, stream_frames=1, normalization=(0, 1))


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (lambda x: x, 2),
        (lambda x: keras.ops.argmax(x, -1), 3),
        (lambda x: layers.Reshape((3, 1, 1))(layers.GlobalAveragePooling2D()(x)), 2),
    ],
    ids=["class map", "class ids", "channels first"],
)
def test_other_forms_of_classes(path, last, kind):
    ll.export(
        chain((4, 4, 1), layers.Conv2D(3, 1), last), path, labels=LABELS, normalization=(0, 1)
    )
    seen = as_apps_see(path)
    assert seen["outputs"][0]["files"] == [(kind, 0, LABELS)]
    assert seen["inputs"][0]["content"] == (2, 2)  # This is a gray image.


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_bytes_go_in_as_they_are(path, precision):
    image = keras.Input((4, 4, 3), dtype="uint8")
    model = keras.Model(image, layers.GlobalAveragePooling2D()(layers.Rescaling(1 / 255)(image)))
    report = ll.export(model, path, precision, PIXELS, float_io=True, labels=LABELS)
    assert "MediaPipe" not in str(report)
    assert as_apps_see(path)["inputs"][0]["content"] == (2, 1)
    with pytest.raises(ValueError, match=r"of type uint8.*\(0, 1\)"):
        ll.export(model, path, normalization=(127.5, 127.5))


@pytest.mark.parametrize(
    ("shape", "options", "need"),
    [
        ((4, 4, 3), {}, "`normalization`"),
        ((4, 4, 1), {"normalization": (0, 1)}, "RGB"),
        ((4, 4, 3), {"normalization": (0, 1), "batch_size": 2}, "a batch size of 1"),
        ((None, None, 3), {"normalization": (0, 1)}, "a fixed height and width"),
    ],
)
def test_the_report_says_what_mediapipe_needs(path, shape, options, need):
    model = classifier(layers.GlobalAveragePooling2D(), shape=shape)
    (found,) = ll.export(model, path, labels=LABELS, **options)._as_data()["mediapipe_needs"]
    assert need in found


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["cat", "dog"]}, "has 2 names, from 'cat' to 'dog', .* needs 3"),
        ({"labels": "cat"}, "must be a list"),
        ({"labels": {"cat", "dog", "cow"}}, "must be a list"),
        ({"labels": []}, "must be a list"),
        ({"labels": {"cat": 0, "dog": 1}}, r"among the outputs \['scores'\]"),
        ({"labels": [0, 1, 2]}, r"labels\[0\] is 0"),
        ({"labels": ["a", " ", "c"]}, r"labels\[1\]"),
        ({"labels": ["a", "b", "c\n"]}, "line break"),
        ({"labels": ["a", "b\rb", "c"]}, "line break"),
        ({"labels": ["a", "b", "caf\udce9"]}, "UTF-8"),
        ({"normalization": (127.5, 0)}, "std above 0"),
        ({"normalization": (0, [1, -1, 1])}, "std above 0"),
        ({"normalization": (np.nan, 1)}, "finite"),
        ({"normalization": 255}, r"must be \(mean, std\)"),
        ({"normalization": "01"}, r"must be \(mean, std\)"),
        ({"normalization": (0, None)}, r"must be \(mean, std\)"),
        ({"normalization": (1, 2, 3)}, r"must be \(mean, std\)"),
        ({"normalization": ([1, 2], 1)}, "for 2 channels"),
        ({"normalization": ([], [])}, "for 0 channels"),
        ({"normalization": {"mean": 0, "std": 1}}, r"among the inputs \['x'\]"),
    ],
)
def test_mistakes_are_refused(path, options, message):
    with pytest.raises(ValueError, match=message):
        ll.export(classifier(), path, **options)
    assert not path.exists()


def test_one_score_for_each_frame_takes_one_label(path):
    model = chain((3, 2), layers.Dense(1))
    assert "'speech'" in str(ll.export(model, path, labels=["speech"]))
    with pytest.raises(ValueError, match="needs 1"):
        ll.export(model, path, labels=LABELS)


def test_a_model_that_does_not_suit_is_refused(path):
    with pytest.raises(ValueError, match=r"is for an image .* has shape \(None, 8\)"):
        ll.export(classifier(shape=(8,)), path, normalization=(0, 1))
    with pytest.raises(ValueError, match=r"give only \['dog'\]"):
        ll.export(classifier(classes=1), path, labels=["cat", "dog"])
    with pytest.raises(ValueError, match="Labels name the last axis"):
        ll.export(chain((3, 4, 4), layers.ReLU()), path, labels=LABELS)


@pytest.mark.parametrize("stated", [(0, 1), (0, 255), (127.5, 127.5)])
def test_samples_are_held_to_the_normalization(path, stated):
    model = classifier()
    for mean, std in {(0, 1), (0, 255), (127.5, 127.5)} - {stated}:
        with pytest.raises(ValueError, match="`normalization` tells apps .* `samples` hold"):
            ll.export(model, path, samples=(PIXELS - mean) / std, normalization=stated)
    for pixels in (PIXELS, PIXELS / 8, 200 + PIXELS / 5):
        ll.export(model, path, samples=(pixels - stated[0]) / stated[1], normalization=stated)


def test_normalizing_twice_is_refused(path):
    model = classifier(layers.Rescaling(1 / 255, name="rescale"))
    with pytest.raises(ValueError, match="layer 'rescale' then divides by 255 again"):
        ll.export(model, path, normalization=(0, 255))
    with pytest.warns(UserWarning, match="divides by 255 again"):
        ll.export(model, path, normalization=(0, 255), tolerance=1e-4)
    ll.export(model, path, normalization=(0, 1))


def test_the_flags(command, path, tmp_path):
    saved, labels = tmp_path / "model.keras", tmp_path / "labels.txt"
    classifier().save(saved)
    labels.write_bytes("\ufeff# The classes\r\ncat \r\n\r\ndog\r\nGrünfink 鳥\r\n\r\n".encode())
    numbers = ",".join(map(str, np.ravel(PER_CHANNEL)))
    command("export", saved, "--labels", labels, "--normalization", numbers)
    assert as_apps_see(path) == as_apps_see(RECORDING)
    assert "(pixel - 0) / 255" in command("export", saved, "--normalization", "0,255")
    labels.write_text("\n")
    assert "has no labels" in command("export", saved, "--labels", labels, status=1)
    with pytest.raises(SystemExit):
        command("export", saved, "--normalization", "127.5")
