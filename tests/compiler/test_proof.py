"""A fault in any pass is refused in every precision, by the name of the pass and of the layer."""

import dataclasses
import functools
from unittest import mock

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite import ops
from lingvo_lite.compiler import passes
from lingvo_lite.compiler.compile import compile
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.recipe import Recipe
from lingvo_lite.compiler.tracing.tracer import trace
from lingvo_lite.ir.stage import Stage
from lingvo_lite.ir.validate import InvalidGraph, validate
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.read import read
from lingvo_lite.tflite.write import write
from tests.compiler.random_models import random_model
from tests.helpers import chain, inputs_for, noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = noise(8, 4, 3)
# Between them, these run every pass that each precision has.
OPTIONS = {
    "float32": {"stream_frames": 2},
    "float16": {},
    "dynamic": {},
    "int8": {"target": "micro", "weight_bits": {"first": 4}, "min_snr_db": 0},
    "int16x8": {"stream_frames": 2},
}


@functools.cache
def small():
    first = layers.Conv1D(4, 2, padding="causal", activation="relu", name="first")
    return chain(X.shape[1:], first, layers.Dense(4, name="victim"), layers.Dense(3, name="last"))


def plant(monkeypatch, title, spoil):
    """Lets the pass `title` go on to spoil the op of the layer `victim`."""
    run_one = passes._run_one

    def faulty_run(graph, one):
        def faulty(graph):
            names = list(one(graph) or ())
            for node in graph.each(ops.Linear):
                node.op = spoil(node.op) if node.origin.layer == "victim" else node.op
            return names

        faulty.__name__ = title
        return run_one(graph, faulty if passes.title(one) == title else one)

    monkeypatch.setattr(passes, "_run_one", faulty_run)


@pytest.mark.parametrize("precision", OPTIONS)
def test_a_fault_in_each_pass_is_refused(precision, path, monkeypatch):
    export = functools.partial(ll.export, small(), path, precision, X, **OPTIONS[precision])
    titles = {}
    with passes.watching(lambda title, _: titles.setdefault(title)):
        export()
    path.unlink()
    assert len(titles) > 30
    for title in filter(None, titles):
        with monkeypatch.context() as patch:
            plant(patch, title, lambda op: op.replace(kernel=op.kernel * np.float32(1.08)))
            with pytest.raises(ValueError, match=f"the pass '{title}' gives layer 'victim'"):
                export()
    assert not path.exists()


@pytest.mark.parametrize("title", ["correct biases", "round weights"])
def test_wrong_integers_are_refused(title, path, monkeypatch):
    def spoil(op):
        if not op.rounded:
            return op
        steps = np.int8(op.rounded.steps * 0.92)
        return op.replace(rounded=dataclasses.replace(op.rounded, steps=steps))

    plant(monkeypatch, title, spoil)
    with pytest.raises(ValueError, match=f"'{title}' gives layer 'victim' other weights"):
        ll.export(small(), path, "int8", X[:1], tolerance=10)


@pytest.mark.parametrize("precision", OPTIONS)
@pytest.mark.parametrize("tolerance", [None, 10])
def test_a_layer_that_is_traced_wrongly_is_refused(precision, tolerance, path):
    call = layers.Dense.call

    def louder(layer, x, training=None):
        return call(layer, x) * (1.08 if layer.name == "victim" else 1)

    with (
        mock.patch.object(layers.Dense, "call", louder),
        pytest.raises(ValueError, match="the pass 'trace' gives layer 'victim'"),
    ):
        ll.export(small(), path, precision, X, tolerance=tolerance)


def test_a_quantization_aware_model_and_an_integer_norm_are_held_too(path, monkeypatch):
    normed = chain((4, 8), layers.LayerNormalization(), layers.Dense(4, name="victim"))
    trained = ll.quantize(small(), X)
    plant(monkeypatch, "decompose", lambda op: op.replace(kernel=op.kernel * np.float32(1.02)))
    for model, x in (normed, noise(8, 4, 8)), (trained, None):
        with pytest.raises(ValueError, match="'decompose' gives layer 'victim'"):
            ll.export(model, path, "int8", x)


def compiled(model, precision, **options):
    graph = trace(model, is_streamed="stream_frames" in options)
    samples = Samples([inputs_for(model)], graph)
    return graph, compile(graph, samples, Recipe(precision, **options), "litert")


def outline(graph):
    """Returns all that a builtin graph says, with each tensor as the number of its first use."""
    numbers = {}

    def tensor(x):
        value = None if x.value is None else x.value.tobytes()
        return numbers.setdefault(x, len(numbers)), x.shape, x.dtype, x.quant, value

    found = [graph.states, graph.metadata, *map(tensor, graph.inputs)]
    for node in graph.operators():
        op, options = node.op, vars(node.op.options) if node.op.options else {}
        fields = {key: value for key, value in options.items() if key not in op.subgraphs}
        fields = {k: np.float32(v) if isinstance(v, float) else v for k, v in fields.items()}
        called = {key: outline(subgraph) for key, subgraph in op.subgraphs.items()}
        found.append((op.name, fields, op.absent, called, list(map(tensor, node.tensors))))
    names = graph.input_interface.names, graph.output_interface.names
    return [*found, *map(tensor, graph.outputs), names]


def a_loop():
    return chain((3, 2), layers.RNN(layers.GRUCell(40)))


@pytest.mark.parametrize(
    ("make", "precision", "options"),
    [
        *((functools.partial(random_model, i), p, {}) for i, p in enumerate([*OPTIONS] * 2)),
        (small, "int8", {"weight_bits": 4, "batch_size": None}),
        (small, "int8", {"stream_frames": 1}),
        (a_loop, "dynamic", {}),
    ],
)
def test_reading_a_written_graph_gives_it_back(make, precision, options):
    graph = compiled(make(), precision, **options)[1].builtin
    again = read(ModelFile(content := write(graph)))
    assert outline(again) == outline(graph)
    assert write(again) == content


def test_a_stage_leaves_its_input_alone_and_says_what_may_be_left():
    model = chain((4, 3), layers.Conv1D(4, 2), layers.BatchNormalization(), layers.GRU(2))
    graph, result = compiled(model, "int8")
    kinds = [type(node.op).__name__ for node in graph.nodes()]
    assert kinds == ["Conv", "BatchNorm", "GRU"] and not any(x.quant for x in graph.tensors())
    for early, stage, fault in [
        (graph, Stage.REWRITTEN, "BatchNorm .* is left in a rewritten graph"),
        (result.annotated, Stage.REWRITTEN, "is calibrated before its graph"),
        (result.annotated, Stage.LEGAL, "GRU .* is left in a legal graph"),
        (result.legal, Stage.BUILTIN, "is left in a builtin graph"),
    ]:
        with pytest.raises(InvalidGraph, match=fault):
            validate(early, stage)
    result.legal.outputs[0].producer.input.quant = None
    result.legal.inputs[0].quant = None
    with pytest.raises(InvalidGraph, match="mixes integers and floats"):
        validate(result.legal, Stage.LEGAL)


def test_a_colon_in_a_layer_s_name_means_nothing(path):
    named = [layers.Dense(8, "relu", name=name) for name in ("a:b1", "a:b2")]
    model = chain((8,), *named, layers.Dense(2))
    report = ll.export(model, path, "int8", noise(64, 8), float_layers=["a:b1"])
    assert [(kept.name, kept.reason) for kept in report.kept_layers] == [("a:b1", "float_layers")]


def test_a_layer_that_fake_quantizes_by_itself_is_no_fault(path):
    import tensorflow as tf

    coarse = layers.Lambda(lambda x: tf.quantization.fake_quant_with_min_max_args(x, -0.5, 0.5))
    model = keras.Sequential([keras.Input((8,)), layers.Dense(8), coarse, layers.Dense(2)])
    assert ll.export(model, path, "int8", noise(64, 8)).snr_db > 20
