"""Embedding, TimeDistributed and MultiHeadAttention, against Keras."""

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import assert_close, chain, noise, randomized, snr_db, steps_off

IDS = np.random.default_rng(0).integers(20, size=(64, 6))
CLIPS, X = noise(64, 4, 5, 5, 1), noise(64, 6, 8)


def embedded(dtype="int32", **options):
    table = layers.Embedding(30, 4, keras.initializers.RandomNormal(0, 1), **options)
    return keras.Sequential(
        [keras.Input((6,), dtype=dtype), table, layers.Conv1D(2, 2, 1, "causal")]
    )


def distributed(length=4):
    inner = keras.Sequential([layers.Conv2D(3, 3), layers.BatchNormalization(), layers.ReLU()])
    frames = map(layers.TimeDistributed, (inner, layers.MaxPooling2D(), layers.Flatten()))
    return chain((length, 5, 5, 1), *frames, layers.Conv1D(2, 2, padding="causal"))


def attending(dropout=0.0, **call):
    attention = layers.MultiHeadAttention(2, 3, 4, dropout, name="attention")
    return chain((6, 8), lambda x: attention(x, x, **call))


def attending_across():
    attention = layers.MultiHeadAttention(3, 2, use_bias=False, output_shape=(2, 2))
    return chain((6, 8), lambda x: attention(query=x[:, :2], value=x[..., :5], key=x[..., 5:]))


MODELS = {
    "embedding": (embedded, IDS.astype("int32")),
    "distributed": (distributed, CLIPS),
    "attention": (attending, X),
    "causal attention": (lambda: attending(use_causal_mask=True), X),
    "cross attention": (attending_across, X),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_runs_in_integers_on_micro_and_as_c(name, path, tmp_path):
    model, x = MODELS[name][0](), MODELS[name][1]
    ll.export(model, path, batch_size=None)
    assert_close(ll.Runner(path)(x), model(x))
    assert not ll.export(model, path, "int8", x, target="micro").float_ops
    assert snr_db(ll.Runner(path, "micro")(x), model(x)) > 28
    ll.generate_c(path, tmp_path)


@pytest.mark.parametrize("name", ["embedding", "distributed", "causal attention"])
def test_every_weight_trains_with_the_rounding_of_the_file(name, path, tmp_path):
    model, x = MODELS[name][0](), MODELS[name][1]
    trained = ll.quantize(model, x)
    assert 25 < snr_db(trained(x), model(x)) < 60
    sizes = [sum(np.size(w.numpy()) for w in m.trainable_weights) for m in (model, trained)]
    assert sizes[0] == sizes[1]
    trained.compile(keras.optimizers.Adam(0.02), "mse")
    losses = trained.fit(x, np.ones_like(model(x)), 16, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    trained.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert not ll.export(loaded, path, target="micro").float_ops
    assert steps_off(trained, path, x[:8]) < 0.15


@pytest.mark.parametrize(
    ("make", "x"), [MODELS["embedding"], (distributed, CLIPS), (lambda: distributed(None), CLIPS)]
)
def test_it_streams(make, x, path):
    model = make()
    ll.export(model, path, stream_frames=2)
    assert_close(ll.Stream(path)(x[:1]), model(x[:1]))
    assert not ll.export(model, path, "int8", x, stream_frames=1, target="micro").float_ops
    assert snr_db(ll.Stream(path, "micro")(x[:1]), model(x[:1])) > 25


@pytest.mark.parametrize("options", [{}, {"stream_frames": 1}])
def test_ids_that_the_samples_lack_keep_their_rows(options, path):
    table = np.linspace(0, 1, 120).reshape(30, 4)
    model, unseen = embedded("float32", weights=[table]), np.float32([[29, 28.5, -1, -30, 25, 0]])
    model = keras.Model(model.inputs[0], model.layers[0].output)
    ll.export(model, path, "int8", IDS % 4, target="micro", **options)
    run = (ll.Stream if options else ll.Runner)(path, "micro")
    assert np.abs(run(unseen) - table[[29, 28, 29, 0, 25, 0]]).max() < 0.6 / 255


def test_micro_is_timed_on_valid_ids_though_a_run_overwrites_them(path):
    stack = [keras.Input((12,), dtype="int32"), layers.Embedding(200, 8), layers.Flatten()]
    model = keras.Sequential([*stack, layers.Dense(2)])
    assert ll.export(model, path, "int8", IDS.reshape(32, 12), target="micro").latency_ms > 0


def test_an_embedding_that_fit_has_built(path):
    model = keras.Sequential([layers.Embedding(2000, 3), layers.Flatten(), layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(IDS * 99, IDS[:, :1], verbose=0)
    ll.export(model, path, samples=IDS * 99)
    assert_close(ll.Runner(path)(IDS * 99), model(IDS * 99))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_batch_and_time_may_both_stay_open(precision, path):
    x = keras.Input((None, 5, 5, 1))
    frames = distributed(None)(x)
    model = randomized(keras.Model(x, layers.MultiHeadAttention(2, 2)(frames, frames)))
    assert not ll.export(model, path, precision, CLIPS, batch_size=None).float_ops
    assert snr_db(ll.Runner(path)(CLIPS[:3, :3]), model(CLIPS[:3, :3])) > 25


def test_attention_drops_weights_only_in_training():
    for rate in (0.0, 0.5):
        trained = ll.quantize(attending(rate), X, freeze_ranges_step=0)
        assert np.allclose(trained(X, training=True), trained(X)) != bool(rate)
        assert_close(trained(X), trained(X))


def test_attention_with_a_mask_of_its_own_is_left_to_the_converter(path):
    model = attending(attention_mask=np.eye(6, dtype=bool)[None])
    ll.export(model, path)
    assert_close(ll.Runner(path)(X[:2]), model(X[:2]))


def test_attention_does_not_stream(path):
    with pytest.raises(ValueError, match="'attention/heads' cannot be streamed"):
        ll.export(attending(), path, stream_frames=1)
