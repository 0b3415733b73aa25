import json

import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.common import errors
from lingvo_lite.tflite.flatbuffer import METADATA_NAME, ModelFile
from lingvo_lite.tflite.read import read
from lingvo_lite.tflite.summary import Summary
from tests.helpers import ROOT, chain, noise
from tests.tflite.damage import damaged


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Returns a folder with a model, its samples and its int8 file."""
    folder, x = tmp_path_factory.mktemp("sound_file"), noise(32, 5, 5, 2)
    model = chain((5, 5, 2), layers.Conv2D(3, 3), layers.Flatten(), layers.Dense(2))
    ll.export(model, folder / "m.tflite", "int8", x)
    model.save(folder / "m.keras")
    np.save(folder / "x.npy", x)
    return folder


def first_op(file):
    return file.operators[0]


def kernel(file):
    return file.main.tensors[first_op(file).inputs[1]]


def result(file):
    return file.main.tensors[first_op(file).outputs[0]]


def record(file):
    (entry,) = [entry for entry in file.model.metadata if entry.name == METADATA_NAME]
    return file.model.buffers[entry.buffer]


def as_buffer(value):
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def write_changed(exported, path, part, field, value):
    file = ModelFile.read(exported / "m.tflite")
    setattr(part(file), field, value)
    path.write_bytes(file.to_bytes())


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        (first_op, "opcodeIndex", 77, "op 0 refers to op code 77"),
        (first_op, "outputs", [77], "refers to tensor 77"),
        (first_op, "inputs", [0], "lacks an input"),
        (lambda file: first_op(file).builtinOptions, "strideW", 0, "strideW=0"),
        (kernel, "buffer", 77, "refers to buffer 77"),
        (kernel, "buffer", 0, "before anything computes it"),
        (kernel, "shape", [3, 3, 3, 20], "holds 54 bytes"),
        (kernel, "shape", [3, 3, 3, 0], "has an empty kernel"),
        (lambda file: kernel(file).quantization, "quantizedDimension", 3, "3 scales along axis 3"),
        (result, "type", 77, "unknown type 77"),
        (result, "shape", [1, -3], "impossible shape"),
        (lambda file: result(file).quantization, "scale", [np.nan], "not finite"),
        (lambda file: result(file).quantization, "zeroPoint", [300], "int8 cannot hold"),
        (lambda file: file.main, "operators", [], "nothing computes the output"),
        (lambda file: file.model, "subgraphs", [], "no graph"),
        (record, "data", as_buffer([1]), "no JSON object"),
        (record, "data", as_buffer({"format": 1, "inputs": ["a", "b"]}), "has inputs="),
    ],
)
def test_each_reader_names_the_damage(exported, path, command, part, field, value, message):
    write_changed(exported, path, part, field, value)
    for reader in ll.Runner, ll.Stream:
        with pytest.raises(ValueError, match=f"model.tflite' is no whole TFLite file.*{message}"):
            reader(path)
    for words in (
        ["inspect", path],
        ["bench", path],
        ["generate-c", path, "-o", path.parent],
        ["dump", path, "-o", path.parent],
        ["compare", exported / "m.keras", path, "--samples", exported / "x.npy"],
    ):
        assert message in command(*words, status=1)


def test_c_is_not_written_from_a_wrong_shape(exported, path):
    write_changed(exported, path, result, "shape", [1, 1, 9, 3])
    with pytest.raises(ValueError, match=r"\(1, 1, 9, 3\), but its op computes \(1, 3, 3, 3\)"):
        ll.generate_c(path, path.parent)


def test_a_wrong_padding_is_refused_before_it_fills_the_memory(path):
    ll.export(chain((4, 4, 2), layers.ZeroPadding2D(), layers.MaxPool2D()), path)
    file = ModelFile.read(path)
    paddings = file.model.buffers[kernel(file).buffer]
    paddings.data = (paddings.data.view(np.int32) * 1000).view(np.uint8)
    path.write_bytes(file.to_bytes())
    with pytest.raises(ValueError, match=r"\(PAD\) has the size 1,000"):
        ll.Runner(path)


@pytest.mark.parametrize("is_streaming", [False, True])
def test_random_damage_is_read_or_refused(exported, is_streaming):
    step = ROOT / "tests/released/format_1/step.tflite"
    content = (step if is_streaming else exported / "m.tflite").read_bytes()
    refused = 0
    for seed in range(200):
        broken = damaged(content, np.random.default_rng(seed))
        try:
            file = ModelFile(broken)
            Summary.of(read(file)), file.metadata, file.min_runtime_version
            for tensor in range(len(file.main.tensors)):
                file.quant(tensor), file.open_shape(tensor), file.byte_size(tensor)
        except ValueError as error:
            assert isinstance(error, errors.UserError), seed
            refused += 1
    assert 40 < refused < 160
