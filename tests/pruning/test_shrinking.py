import re
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.codegen.profiling import cycles
from lingvo_lite.compiler.evaluate import in_float
from lingvo_lite.compiler.tracing import tracer
from lingvo_lite.pruning import importance, refitting, ties
from lingvo_lite.pruning.widths import Planner, next_width
from lingvo_lite.qat.trainable import float_model
from lingvo_lite.training.budget import Budget
from tests.codegen.cores import needs_tools
from tests.compiler.random_models import random_model
from tests.helpers import assert_close, chain, inputs_for, noise, randomized, snr_db

X, FRESH = noise(96, 6, 6, 3), noise(16, 6, 6, 3, seed=1)


def conv(filters, size=3, **options):
    return layers.Conv2D(filters, size, padding="same", **options)


def with_copied_channels(layer, distinct):
    """Makes the outputs of `layer` repeat, so that refitting can make up for all but `distinct`."""
    picks = np.arange(layer.kernel.shape[-1]) % distinct
    layer.set_weights([weight[..., picks] for weight in layer.get_weights()])


def tied_model():
    x = image = keras.Input(X.shape[1:], name="image")
    x = layers.ReLU()(layers.BatchNormalization()(conv(16, name="stem")(x)))
    y = layers.DepthwiseConv2D(3, padding="same", name="depthwise")(conv(24, 1, name="expand")(x))
    x = x + conv(16, 1, name="project")(layers.PReLU(shared_axes=(1, 2))(y))
    x = layers.Concatenate()([x, conv(12, activation="relu", name="branch")(x)])
    x = layers.Dropout(0.1)(layers.Flatten()(layers.MaxPooling2D(3)(x)))
    return randomized(keras.Model(image, {"scores": layers.Dense(5, "softmax", name="head")(x)}))


def width(model, name):
    return model.get_layer(name).output.shape[-1]


@needs_tools
def test_a_limit_on_cycles_holds_for_the_exported_file(path):
    model = chain(X.shape[1:], conv(8, activation="relu"), conv(4))
    limit = 20_000
    ll.export(ll.shrink(model, X, cycles=limit, cpu="cortex-m4"), path, "int8", X, target="micro")
    assert 0.7 * limit < cycles(path.read_bytes(), "cortex-m4", "speed") <= limit
    budget = Budget.Params().Set(cycles=limit // 2, cpu="cortex-m4").Instantiate()
    usage = budget.usage(path)
    assert usage.excess[0] > 0 and f"of {limit // 2:,} estimated cycles" in str(usage)


def test_a_shrunk_model_fits_trains_saves_and_quantizes(path, capsys):
    model = tied_model()
    weights, budget = model.get_weights(), ll.export(model, path).macs // 2
    small = ll.shrink(model, X, macs=budget)
    assert 0.7 * budget < ll.export(small, path).macs <= budget
    assert_close(model.get_weights(), weights, 0)
    assert width(small, "stem") == width(small, "project")
    assert width(small, "expand") == width(small, "depthwise")
    printed = capsys.readouterr().out
    assert re.search(rf"branch +12 +{width(small, 'branch')}\n", printed) and "dB" in printed
    assert small.input.name == "image" and small(FRESH)["scores"].shape == (16, 5)
    small.compile("adam", "mse")
    losses = small.fit(X, model.predict(X, verbose=0), epochs=3, verbose=0).history["loss"]
    assert np.isfinite(losses).all()
    small.save(path.with_suffix(".keras"))
    assert_close(keras.models.load_model(path.with_suffix(".keras"))(FRESH), small(FRESH), 0)
    assert not ll.export(ll.quantize(small, X), path).float_ops


@pytest.mark.parametrize(
    "reader",
    [
        lambda: [conv(2, strides=2)],
        lambda: [layers.Conv2DTranspose(2, 3, 2)],
        lambda: [layers.MaxPooling2D(3), layers.Flatten(), layers.Dense(2)],
    ],
)
def test_refitting_makes_up_for_channels_that_repeat_others(reader, path):
    model = chain(X.shape[1:], conv(16, activation="relu", name="wide"), *reader())
    with_copied_channels(model.get_layer("wide"), 4)
    small = ll.shrink(model, X, macs=ll.export(model, path).macs // 4)
    assert width(small, "wide") == 4
    assert snr_db(small(FRESH), model(FRESH)) > 25


def test_the_channels_that_the_outputs_need_stay():
    model = chain((32,), layers.Dense(16, "tanh", name="wide"), layers.Dense(3, name="last"))
    needed, last = [2, 7, 8, 13], model.get_layer("last")
    last.kernel.assign(last.kernel * np.where(np.isin(range(16), needed), 1, 1e-3)[:, None])
    small = ll.shrink(model, noise(256, 32), macs=4 * 35)
    assert_close(small.get_layer("wide").w, model.get_layer("wide").kernel.numpy()[:, needed], 0)


@pytest.mark.parametrize("streaming", [{}, {"stream_frames": 1}])
def test_flash_and_ram_are_those_of_the_c(streaming, path):
    model = randomized(ll.models.tcn((12, 4, 1), 3, 32, (1, 4)).Instantiate())
    x = noise(32, 12, 4, 1)

    def generated(model):
        ll.export(model, path, "int8", x, target="micro", tolerance=1, **streaming)
        return ll.generate_c(path, path.parent, cpu="cortex-m4")

    whole = generated(model)
    limits = {"flash_bytes": whole.flash_bytes - 1500, "ram_bytes": whole.ram_bytes - 300}
    c = generated(ll.shrink(model, x, cpu="cortex-m4", **limits, **streaming))
    ports = (4 if streaming else 12 * 4) + 3
    assert c.flash_bytes <= limits["flash_bytes"] and c.ram_bytes + ports <= limits["ram_bytes"]


def test_a_ram_budget_holds_the_input_and_the_output():
    model = chain((48, 48, 3), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2))
    x = noise(32, 48, 48, 3)
    with pytest.raises(ValueError, match="inputs and outputs take 6,914 bytes"):
        ll.shrink(model, x, ram_bytes=6000)
    ll.shrink(model, x, ram_bytes=8000)


def test_an_impossible_budget_gives_the_least_and_that_can_be_reached(path):
    model = chain((40,), layers.Dense(8, name="first"), layers.Dense(8), layers.Dense(2))
    with pytest.raises(ValueError, match="macs=10 .* least is 43, and layer 'first'"):
        ll.shrink(model, noise(32, 40), macs=10)
    assert ll.export(ll.shrink(model, noise(32, 40), macs=43), path).macs == 43


def test_a_model_that_fits_is_only_copied(capsys):
    model = tied_model()
    assert_close(ll.shrink(model, X, macs=1e9)(FRESH), model(FRESH))
    assert "fits as it is" in capsys.readouterr().out


def test_a_shared_layer_and_a_fixed_dropout_mask_keep_their_channels():
    shared, dropout = layers.Dense(8, "tanh"), layers.Dropout(0.5, (None, 12))
    body = shared, shared, layers.Dense(12, name="masked"), dropout, layers.Dense(16, name="free")
    model = chain((8,), *body, layers.Dense(2))
    small = ll.shrink(model, noise(64, 8), macs=2 * 64 + 96 + 14 * 4)
    assert (width(small, "masked"), width(small, "free")) == (12, 4)
    assert len(small.trainable_weights) == len(model.trainable_weights)


def test_a_caffe_model_shrinks(path, tmp_path):
    def layer(name, bottom, outputs):
        fields = f"num_output: {outputs} kernel_size: 3 weight_filler {{ type: 'xavier' }}"
        ends = f"name: '{name}' bottom: '{bottom}' top: '{name}'"
        return f"layer {{ type: 'Convolution' {ends} convolution_param {{ {fields} }} }}"

    net = tmp_path / "net.prototxt"
    net.write_text(
        "input: 'x' input_shape { dim: [1, 3, 6, 6] }"
        + layer("a", "x", 16)
        + "layer { type: 'ReLU' name: 'relu' bottom: 'a' top: 'a' }"
        + layer("b", "a", 2)
    )
    model = ll.caffe.load(net)
    model.set_weights([noise(*w.shape) for w in model.weights])
    budget = ll.export(model, path).macs // 2
    samples = noise(32, *model.inputs[0].shape[1:])
    assert ll.export(ll.shrink(model, samples, macs=budget), path).macs == budget


@pytest.mark.parametrize("seed", range(12))
def test_removing_channels_equals_not_reading_them(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    graph = tracer.trace(model, for_training=True)
    groups = ties.find_groups(graph)
    kept = ties.kept_channels(groups, [rng.permutation(g.width)[: g.width // 2] for g in groups])
    small = float_model(refitting.narrowed(graph, kept))
    for node in filter(ties.mixes_channels, graph.nodes()):
        is_read = np.isin(range(node.input.shape[-1]), ties.channels_of(node.input, kept))
        node.op = node.op.scaling_inputs(np.float32(is_read))
    x = inputs_for(model)
    assert_close(keras.tree.flatten(small(x)), in_float.run(graph, keras.tree.flatten(x)), floor=1)


def test_losing_any_whole_layer_of_a_chain_does_the_same_damage():
    stack = [layers.Dense(n, use_bias=False, kernel_initializer="ones") for n in (32, 4, 1)]
    graph = tracer.trace(chain((3,), *stack), for_training=True)
    wide, narrow = importance.rank_channels(graph, ties.find_groups(graph), [[noise(64, 3)]])
    assert wide.damage[0] == pytest.approx(narrow.damage[0], 1e-3)


@pytest.mark.parametrize(("resource", "fourth"), [("macs", 112), ("flash_bytes", 120)])
def test_widths_fill_the_kernels_vectors(resource, fourth):
    widths = [150]
    while widths[-1] > 1:
        widths.append(next_width(widths[-1], resource))
    assert widths[:4] == [150, 144, 128, fourth] and widths[-8:] == [32, 24, 16, 12, 8, 4, 2, 1]


def test_among_equal_channels_a_limit_on_macs_frees_a_whole_tile_first():
    image = keras.Input(X.shape[1:])
    graph = tracer.trace(keras.Model(image, [conv(16)(conv(n)(image)) for n in (32, 24)]))
    groups = ties.find_groups(graph)
    rankings = [SimpleNamespace(damage=np.arange(group.width, -1, -1)) for group in groups]
    shapes = {tensor: value.shape for tensor, value in in_float.values(graph, [X[:1]]).items()}
    planner = Planner(graph, shapes, groups, rankings)
    assert sorted(next(planner.steps(planner.widest, "macs"))) == [16, 32]


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((4, 3), {}, "budget is empty"),
        ((4, 3), {"cycles": 900}, "needs one of .*cortex-m4.* but cpu=None"),
        ((4, 3), {"macs": 0.5}, "macs=0.5 must be a count"),
        ((4, 3), {"ram_bytes": 900, "cpu": "z80"}, "cpu='z80' is unknown"),
        ((4, 3), {"macs": 9, "samples": None}, "`samples` is empty"),
        ((None, 3), {"macs": 9}, "cost depends on the input"),
    ],
)
def test_mistakes_are_named(shape, arguments, message):
    with pytest.raises(ValueError, match=message):
        ll.shrink(chain(shape, layers.Dense(2)), **{"samples": noise(8, 4, 3)} | arguments)
