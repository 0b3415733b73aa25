"""The check of each op must stop a file that does not compute what its graph says."""

import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.compiler.verify import verifier
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import chain, noise

X = noise(32, 8, 8, 3)


def middle(file):
    return next(op for op in file.operators if file.name(op.outputs[0]) == "middle")


def corrupt_a_scale(file):
    record = file.main.tensors[middle(file).outputs[0]].quantization
    record.scale = record.scale * np.float32(1.05)


def corrupt_a_weight(file):
    buffer = file.model.buffers[file.main.tensors[middle(file).inputs[1]].buffer]
    weights = buffer.data.view(file.dtype(middle(file).inputs[1])).copy()
    weights[np.abs(weights).argmax()] *= -1
    buffer.data = weights.view(np.uint8)


def corrupt_an_option(file):
    middle(file).builtinOptions.fusedActivationFunction = 1


def corrupt_the_input_scale(file):
    record = file.main.tensors[file.main.inputs[0]].quantization
    record.scale = record.scale * np.float32(1.001)


@pytest.fixture
def export_corrupted(monkeypatch, path):
    def export(corrupt, precision, **options):
        def write(graph, *app):
            if not app:  # That is the file's float twin.
                return real_write(graph)
            corrupt(file := ModelFile(real_write(graph, *app)))
            return file.to_bytes()

        real_write = verifier.write
        monkeypatch.setattr(verifier, "write", write)
        names = ("first", "middle", "last")
        model = chain(X.shape[1:], *(layers.Conv2D(12, 2, name=name) for name in names))
        with pytest.raises(ValueError) as refusal:
            ll.export(model, path, precision, X, tolerance=10.0, **options)
        assert "tolerance" not in str(refusal.value) and not path.exists()
        return str(refusal.value)

    return export


@pytest.mark.parametrize("target", ["litert", "micro"])
@pytest.mark.parametrize(
    ("corrupt", "precision"),
    [
        *((f, p) for f in (corrupt_a_scale, corrupt_a_weight) for p in ("int8", "int16x8")),
        (corrupt_a_weight, "float32"),
        (corrupt_an_option, "int8"),
        (corrupt_an_option, "float32"),
    ],
)
def test_a_corrupted_file_is_refused_by_layer(corrupt, precision, target, export_corrupted):
    assert "CONV_2D in layer 'middle'" in export_corrupted(corrupt, precision, target=target)


@pytest.mark.parametrize("precision", ["float16", "dynamic"])
def test_files_with_smaller_weights_are_held_too(precision, export_corrupted):
    assert "layer 'middle'" in export_corrupted(corrupt_an_option, precision)


def test_the_scale_that_a_caller_reads_is_held_too(export_corrupted):
    assert "layer 'first'" in export_corrupted(corrupt_the_input_scale, "int8")


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_loop_that_micro_gets_wrong_is_refused(precision, path):
    gru = layers.RNN(layers.GRUCell(4), return_sequences=True, name="gru")
    model = chain((5, 3), layers.Dense(3), gru, layers.Dense(2))
    with pytest.raises(ValueError, match="wrong on TFLite Micro: .* in layer 'gru'"):
        ll.export(model, path, precision, noise(32, 5, 3), target="micro")
