"""Holds each row of the table of builtins to the real runtimes, and to the stock converter."""

import keras
import pytest
import tensorflow as tf
from keras import layers

import lingvo_lite as ll
from lingvo_lite.codegen.emit import source
from lingvo_lite.compiler.verify.per_op import PerOpCheck
from lingvo_lite.runtime.runner import LoadedFile
from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.codegen.many_files import differences_from_micro
from tests.helpers import chain, noise, snr_db
from tests.tflite.builtin_cases import FUNCTIONS, LAYERS, SHAPE, WITHOUT_A_CASE, exported, traced

ON_TRUTH_VALUES = {"LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "REDUCE_ALL"}


def test_every_row_has_a_case():
    assert {*FUNCTIONS, *LAYERS, *WITHOUT_A_CASE} == set(BUILTINS)


def test_the_column_for_c_lists_the_ops_that_have_an_emitter():
    assert {name for name, rule in BUILTINS.items() if rule.c} == set(source.EMITTERS)


@pytest.mark.parametrize("name", [*FUNCTIONS, *LAYERS])
def test_each_kernel_that_a_row_lists_is_used_and_right(name):
    (x, want, _), rule = traced(name), BUILTINS[name]
    for target, dtypes in (("litert", rule.versions), ("micro", rule.micro)):
        for dtype in dtypes:
            graph, content = exported(name, dtype, target)
            loaded = LoadedFile(content, name, runtime=target)
            file, (got,) = loaded.file, loaded.run_once([x])
            used = [op for op in file.operators if file.op_name(op) == name]
            types = {file.dtype(tensor) for op in used for tensor in op.inputs + op.outputs}
            assert ("bool" if name in ON_TRUTH_VALUES else dtype) in types
            PerOpCheck(graph, content, f"{name} in {dtype}", target).check([x], [got])
            if want.dtype.kind == "f":
                assert snr_db(got, want + 1e-9) > (100 if dtype == "float32" else 25), (
                    target,
                    dtype,
                )


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_each_kernel_of_micro_gives_the_same_in_c(dtype, tmp_path):
    names = [name for name in (*FUNCTIONS, *LAYERS) if dtype in BUILTINS[name].micro]
    contents = {name: exported(name, dtype, "micro")[1] for name in names}
    # Compilers' faults show only when they optimize. Other tests run the ops under sanitizers.
    assert differences_from_micro(contents, tmp_path, flags=["-O2"]) == {}


def versions(file):
    return {file.op_name(op): file.version(op) for op in file.operators}, file.min_runtime_version


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_versions_are_those_of_the_stock_converter(precision, path):
    body = [
        layers.Conv2D(4, 1, groups=2),
        layers.ZeroPadding2D(),
        layers.AveragePooling2D(2),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.Conv2DTranspose(4, 2, activation="relu"),
        layers.DepthwiseConv2D(2),
        lambda x: keras.ops.tanh(x) * x + x,
        layers.Flatten(),
        layers.Dense(3, "softmax"),
    ]
    model, x = chain(SHAPE, *body), noise(16, *SHAPE)
    ll.export(model, path, precision, x)
    function = tf.function(model).get_concrete_function(tf.TensorSpec((1, *SHAPE)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.experimental_lower_to_saved_model = False
    if precision == "int8":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([example[None]] for example in x)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    assert versions(ModelFile.read(path)) == versions(ModelFile(converter.convert()))


def test_the_versions_that_depend_on_scales_and_types(path):
    model, x = chain((4,), lambda x: x[:, :2] * x[:, 2:]), noise(64, 4)
    ll.export(model, path, "int16x8", x, float_io=True)
    assert versions(ModelFile.read(path))[0]["QUANTIZE"] == 2
    ll.export(model, path, "int8", x)
    assert versions(ModelFile.read(path))[0]["MUL"] == 2
    x[::2, :2] *= 1e-4  # One factor of each product is tiny, so the product's steps are too.
    x[1::2, 2:] *= 1e-4
    with pytest.warns(UserWarning):
        ll.export(model, path, "int8", x, tolerance=1e9)
    assert versions(ModelFile.read(path))[0]["MUL"] == 3
