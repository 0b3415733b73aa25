"""A ruined file is repaired or refused, unless the user has set a limit."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import lingvo_lite as ll
from lingvo_lite.compiler.verify.limits import RUINED_DB, agreement_db
from tests.helpers import chain, noise, snr_db

X, FRESH = noise(256, 8), noise(256, 8, seed=1)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def with_an_offset_inside():
    """The tensor behind `up` varies by about 1 around 2,000, which int8 cannot resolve."""
    up = layers.Dense(8, name="up")
    down = layers.Dense(8, name="down")
    model = chain((8,), layers.Dense(8, "relu"), up, down, layers.Dense(8, "relu"), layers.Dense(4))
    up.bias.assign(np.full(8, 2000.0))
    down.bias.assign(-2000.0 * down.kernel.numpy().sum(0))
    return model


@pytest.mark.parametrize("target", ["litert", "micro"])
def test_the_fewest_layers_repair_a_file(path, target):
    model = with_an_offset_inside()
    assert ll.export(model, path, "int8", X, target=target, tolerance=100).snr_db < 10
    report = ll.export(model, path, "int8", X, target=target)
    assert {layer.name for layer in report.kept_layers} == {"up", "down"}
    assert "would have been ruined" in str(report)
    assert snr_db(ll.Runner(path)(FRESH), model(FRESH)) > 20


def test_a_streaming_file_is_repaired(path):
    model = chain((6, 8), *with_an_offset_inside().layers[1:])
    up, down = model.get_layer("up"), model.get_layer("down")
    down.bias.assign(-up.bias.numpy() @ down.kernel.numpy())
    report = ll.export(model, path, "int8", noise(64, 6, 8), stream_frames=1)
    clip = noise(1, 6, 8, seed=1)
    assert report.kept_layers and snr_db(ll.Stream(path)(clip), model(clip)) > 15


@pytest.mark.parametrize("has_samples", [True, False])
def test_rounded_weights_are_repaired(path, has_samples):
    # One weight that meets a dead input sets each channel's scale, so all others round to 0.
    first, spiked = layers.Dense(64, "relu"), layers.Dense(64, name="spiked")
    model = chain((32,), first, spiked, layers.Dense(32))
    first.bias.assign(np.r_[-1e3, np.zeros(63)])
    spiked.kernel.assign(np.r_[np.full((1, 64), 500.0), spiked.kernel.numpy()[1:]])
    spiked.bias.assign(np.zeros(64))
    model.layers[-1].bias.assign(np.zeros(32))
    report = ll.export(model, path, "dynamic", noise(64, 32) if has_samples else None)
    assert [(layer.name, layer.precision) for layer in report.kept_layers] == [
        ("spiked", "float32")
    ]
    x = noise(64, 32, seed=1)
    assert snr_db(ll.Runner(path)(x), model(x)) > 30


def test_a_low_agreement_is_repaired_although_every_snr_is_high(path):
    # All logits move together, and the classes differ by a hundredth of that.
    scores = layers.Dense(4)
    model = chain((8,), layers.Dense(8), scores)
    scores.kernel.assign(noise(8, 1) + 0.01 * noise(8, 4, seed=1))
    scores.bias.assign(np.zeros(4))
    plain = ll.export(model, path, "int8", X, float_io=True, tolerance=1)
    assert plain.agreement < 0.8 and plain.snr_db > 30
    assert ll.export(model, path, "int8", X, float_io=True).kept_layers
    assert (ll.Runner(path)(FRESH).argmax(1) == np.argmax(model(FRESH), 1)).mean() > 0.85


def test_what_cannot_be_repaired_leaves_the_older_file_and_its_remedy_works(path):
    model = chain((8,), layers.Dense(1, bias_initializer=keras.initializers.Constant(2000.0)))
    path.write_bytes(b"")
    with pytest.raises(
        ValueError, match="about its mean of 2000.* Subtract the mean.* pass float_io=True.* ruined"
    ):
        ll.export(model, path, "int8", X)
    assert path.read_bytes() == b""
    ll.export(model, path, "int8", X, float_io=True)
    assert snr_db(ll.Runner(path)(FRESH) - 2000, model(FRESH) - 2000) > 15
    assert "about its mean" in ll.export(model, path, "int8", X, tolerance=0.1).warnings[0]
    assert not ll.export(model, path, "int8", X, min_snr_db=-30).kept_layers


def test_a_healthy_file_keeps_no_layer(path):
    report = ll.export(chain((8,), layers.Dense(16, "relu"), layers.Dense(5)), path, "int8", X)
    assert not report.kept_layers and not report.warnings and "Repair" not in str(report)


@pytest.mark.parametrize(
    ("samples", "cause"), [(X * 255, "contradicts layer"), (np.ones((64, 8)), "are constant")]
)
def test_samples_that_cannot_be_the_model_s_inputs_are_refused(path, samples, cause):
    norm = layers.Normalization(mean=0.1, variance=1.0)
    model = chain((8,), layers.Dense(8, kernel_initializer="identity"), norm, layers.Dense(2))
    with pytest.raises(ValueError, match=cause):
        ll.export(model, path, "int8", samples)
    with pytest.raises(ValueError, match=cause):
        ll.quantize(model, samples)
    assert not path.exists()
    assert cause in ll.export(model, path, "int8", samples, tolerance=10).warnings[0]


def test_a_few_choices_get_the_benefit_of_the_doubt():
    assert agreement_db(0.8, 100) == RUINED_DB > agreement_db(0.79, 100)
    assert agreement_db(6 / 8, 8) > RUINED_DB > agreement_db(4 / 8, 8)


DISTANCES = {
    "mean square": lambda a, b: ops.mean(ops.square(a - b), 1, keepdims=True),
    "absolute sum": lambda a, b: ops.sum(ops.abs(b - a), 1),
    "root": lambda a, b: ops.sqrt(ops.sum((a - b) ** 2, 1, keepdims=True)) * 0.5,
    "norm": lambda a, b: layers.Lambda(lambda x: ops.norm(x, axis=1))(layers.Subtract()([a, b])),
    "map": lambda a, b: ops.abs(a - b),
}


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize("is_trained", [False, True], ids=["calibrated", "trained"])
def test_a_distance_goes_beyond_the_samples(path, name, is_trained):
    x = keras.Input((8,))
    rebuilt = layers.Dense(8)(layers.Dense(2, "tanh")(x))
    model = keras.Model(x, DISTANCES[name](rebuilt, x))
    report = ll.export(ll.quantize(model, X) if is_trained else model, path, "int8", X)
    assert not any("FULLY_CONNECTED" in op for op in report.float_ops)
    faulty = FRESH + 30 * np.eye(8, dtype="float32")[np.arange(256) % 8]
    assert snr_db(ll.Runner(path)(faulty), model(faulty)) > 20


def test_a_square_that_is_no_distance_stays_in_integers(path):
    model = chain((6, 8), layers.Dense(8, "relu"), ops.square, layers.GlobalAveragePooling1D())
    assert not ll.export(model, path, "int8", noise(64, 6, 8)).float_ops
