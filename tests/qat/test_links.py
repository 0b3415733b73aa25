"""How a layer with a qdomain finds the scale of its input, and where it places observers."""

import ast

import keras
import pytest

import lingvo_lite as ll
from tests.helpers import ROOT, assert_close, chain, make, noise, steps_off

X = noise(16, 6)


def fc(name, cls=ll.layers.FCLayer, **settings):
    settings |= {"bias_init": 0.3, "qdomain.default": ll.QDomain.Params()}
    return make(cls, name, output_dim=6, **settings)


def observes_input(layer):
    return bool(layer.quantizer.ranges["input"].has_range())


class Pair(keras.Model):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def call(self, x, training=None):
        return self.second(self.first(x, training=training), training=training)


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"activation": "RELU6"}, "input output"),
        ({"activation": "SQUARED_RELU"}, "input linear output"),
        ({"activation": "SWISH"}, "input linear gate output"),
        ({"activation": "NONE", "affine_last": True}, "input output"),
        ({"activation": "RELU", "affine_last": True}, "input middle output"),
        ({"activation": "TANH", "affine_last": True}, "input linear middle output"),
    ],
)
def test_observers_keep_their_stored_names_and_order(settings, names):
    layer = fc("layer", **settings)
    layer.build(X.shape)
    assert list(layer.quantizer.ranges) == names.split()


def test_a_link_passes_dropout_survives_a_reload_and_is_not_saved(tmp_path):
    model = chain((6,), keras.Sequential([fc("a")]), keras.layers.Dropout(0.1), fc("b"))
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    loaded(X, training=True)
    layer, lone = loaded.get_layer("b"), fc("lone")
    lone.build(X.shape)
    assert not observes_input(layer) and len(layer.weights) == len(lone.weights)
    first = loaded.layers[1].get_layer("a").quantizer.ranges["output"]
    assert_close(layer.quantizer.scale_and_zero_point(), first.scale_and_zero_point(), 0)


@pytest.mark.parametrize("shared", [False, True])
def test_without_one_link_a_layer_observes_its_input(shared, path):
    a, b = fc("a"), fc("b")
    model = chain((6,), a, b, b) if shared else Pair(a, b)
    model(X, training=True)
    before = model(X)
    ll.export(model, path, samples=X)
    assert observes_input(b) and steps_off(model, path, X) < 0.15
    assert_close(model(X), before, 0)
    model(X, training=True)
    assert observes_input(b)  # Tracing wires the layers too, but must not link them.


def test_a_range_from_before_the_link_is_dropped():
    b = fc("b")
    b(X, training=True)
    assert observes_input(b)
    chain((6,), fc("a"), b)(X, training=True)
    assert not observes_input(b)


def test_private_keras_is_used_in_one_file():
    model = chain((2,), keras.layers.Dense(2))
    objects = (model, model.layers[-1], model.output, model.weights[0], model.dtype_policy)
    private = {name for x in objects for name in dir(x) if name[0] == "_" and name[-2:] != "__"}
    users = set()
    for source in (ROOT / "lingvo_lite").rglob("*.py"):
        if source.parent.name == "ir":  # It has no Keras, but some of the same private names.
            continue
        has_layers = source.parent.name in ("layers", "rebuilt", "qat")
        for node in ast.walk(ast.parse(source.read_text())):
            is_attribute = isinstance(node, ast.Attribute)
            is_own = not is_attribute or ast.unparse(node.value) == "self"
            name = node.attr if is_attribute else getattr(node, "name", None)
            if name in private | {"symbolic_call"} and (has_layers or not is_own):
                users.add((source.name, name))
    assert {file for file, _ in users} == {"keras_internals.py"}, users
