"""A mask hides what it masks, in every precision."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import lingvo_lite as ll
from tests.helpers import assert_close, chain, make, noise, snr_db

FRAMES, SEEN = 8, 3
KEYS = np.arange(FRAMES) < SEEN
TOKENS = noise(48, FRAMES, 8)
VISIBLE = np.arange(FRAMES) < np.random.default_rng(0).integers(6, 9, (48, 1, 1))


def as_float(mask):
    return ops.cast(mask, "float32")


MASKINGS = {
    "where": lambda s, m: ops.softmax(ops.where(m, s, -1e9)),
    "where -inf": lambda s, m: ops.softmax(ops.where(m, s, -np.inf)),
    "added": lambda s, m: ops.softmax(s + (1 - as_float(m)) * -1e9),
    "subtracted": lambda s, m: ops.softmax(s - 1e4 * (1 - as_float(m))),
    "constant row": lambda s, m: ops.softmax(s + np.where(KEYS, 0, -np.inf).astype("f")),
    "constant": lambda s, m: ops.softmax(s + np.tile(np.where(KEYS, 0, -1e4), (8, 1)).astype("f")),
    "layer": lambda s, m: layers.Softmax()(s, mask=m),
}


class OwnAttention(layers.Layer):
    def __init__(self, masking="added", **kwargs):
        super().__init__(**kwargs)
        self.masking, self.keys = masking, layers.Dense(8)

    def build(self, shape):
        self.keys.build(shape)

    def call(self, x, visible):
        scores = ops.einsum("btc,bsc->bts", x, self.keys(x)) / 4
        return ops.matmul(MASKINGS[self.masking](scores, visible), x)


def attention(kind):
    x, visible = keras.Input((FRAMES, 8)), keras.Input((1, FRAMES), dtype="bool")
    if kind == "stock":
        y = layers.MultiHeadAttention(2, 4)(x, x, attention_mask=visible)
    elif kind == "causal":
        y = layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    elif kind == "own":
        y = OwnAttention()(x, visible)
    else:
        scores = ops.einsum("btc,bsc->bts", x, layers.Dense(8)(x)) / 4
        y = ops.matmul(MASKINGS[kind](scores, visible), x)
    return keras.Model([x, visible], [y[:, :SEEN], ops.logical_not(visible)])


def assert_hides(run, model):
    short, other = np.tile(KEYS, (8, 1, 1)), TOKENS[:8].copy()
    other[:, SEEN:] = TOKENS[8:16, SEEN:]
    got = np.asarray(run([TOKENS[:8], short])[0])
    np.testing.assert_array_equal(run([other, short])[0], got)
    assert snr_db(got, model([TOKENS[:8], short])[0]) > 20


@pytest.mark.parametrize("kind", [*MASKINGS, "stock", "causal", "own"])
def test_masked_tokens_change_nothing_in_int8(kind, path):
    model = attention(kind)
    ll.export(model, path, "int8", [TOKENS, VISIBLE], target="micro")
    assert_hides(ll.Runner(path, "micro"), model)


@pytest.mark.parametrize(
    ("kind", "precision"),
    [("stock", "int16x8"), ("added", "int16x8"), ("added", "float16"), ("where -inf", "dynamic")],
)
def test_masked_tokens_change_nothing_in_other_precisions(kind, precision, path):
    model = attention(kind)
    ll.export(model, path, precision, [TOKENS, VISIBLE])
    assert_hides(ll.Runner(path), model)


@pytest.mark.filterwarnings("ignore:The kernels inside")
@pytest.mark.parametrize("kind", ["where", "added", "constant", "layer", "stock", "own"])
def test_masked_tokens_change_nothing_after_quantize(kind, path):
    model = attention(kind)
    trained = ll.quantize(model, [TOKENS, VISIBLE])
    assert_hides(trained, model)
    ll.export(trained, path, samples=[TOKENS, VISIBLE])
    assert_hides(ll.Runner(path), model)


@pytest.mark.parametrize("is_additive", [False, True])
def test_a_mask_may_be_a_float_input(is_additive, path):
    x, mask = keras.Input((8,)), keras.Input((FRAMES,))
    penalty = mask if is_additive else (1 - mask) * -1e9
    model = keras.Model([x, mask], ops.softmax(layers.Dense(FRAMES)(x) + penalty))
    given = [TOKENS[:, 0], np.where(VISIBLE[:, 0], *((0, -1e9) if is_additive else (1, 0)))]
    given[1] = given[1].astype("float32")
    ll.export(model, path, "int8", given)
    got = ll.Runner(path)(given)
    assert not got[~VISIBLE[:, 0]].any() and snr_db(got, model(given)) > 30


def test_masked_logits_leave_their_kernel_in_integers(path):
    penalty = np.where(KEYS, 0, -1e9).astype("float32")
    model = chain((8,), layers.Dense(FRAMES), lambda y: ops.softmax(y + penalty))
    report = ll.export(model, path, "int8", TOKENS[:, 0])
    assert "FULLY_CONNECTED" not in str(report.float_ops)
    assert snr_db(ll.Runner(path)(TOKENS[:, 0]), model(TOKENS[:, 0])) > 30


L = ll.layers
CLIPS = TOKENS[:4, :, :4]
PADDED = np.pad(CLIPS, ((0, 0), (0, 4), (0, 0)))
OURS = {
    "fc": lambda: [make(L.FCLayer, output_dim=4, bias_init=1.0)],
    "projection": lambda: [make(L.ProjectionLayer, output_dim=4, batch_norm=True)],
    "net": lambda: [make(L.FeedForwardNet, hidden_layer_dims=[4, 4], batch_norm=True)],
    "inner product": lambda: [make(L.InnerProductLayer, num_output=4, axis=2)],
    "norms": lambda: [make(L.BatchNormLayer, "a"), make(L.LayerNorm, "b")],
    "plain": lambda: [make(L.ActivationLayer, "a", activation="SIGMOID"), make(L.DropoutLayer)],
    "routing": lambda: [
        make(L.SliceLayer, "a", num_outputs=2),
        make(L.ConcatLayer, "b"),
        make(L.ChannelShuffleLayer, "c"),
    ],
}


@pytest.mark.parametrize("name", OURS)
def test_our_layers_pass_a_keras_mask_on(name, path):
    model = chain((None, 4), layers.Masking(), *OURS[name](), layers.GlobalAveragePooling1D())
    for training in (True, False):
        assert_close(model(PADDED, training=training), model(CLIPS, training=training))
    ll.export(model, path, samples=PADDED)
    assert_close(ll.Runner(path)(PADDED), model(CLIPS))


@pytest.mark.parametrize("copy", [ll.quantize, ll.optimize])
def test_a_copy_gives_its_loss_the_mask(copy, path, tmp_path):
    model = chain((None, 4), layers.Masking(), layers.Dense(4, "swish"), layers.Dense(2))
    copy(model, PADDED).save(tmp_path / "copy.keras")
    twin, targets = keras.models.load_model(tmp_path / "copy.keras"), np.zeros((4, 12, 2))
    targets[:, FRAMES:] = 100
    losses = []
    for network in (model, twin):
        network.compile(loss="mse")
        losses.append(network.evaluate(PADDED, targets, verbose=0))
    assert losses[1] == pytest.approx(losses[0], rel=0.05)
    ll.export(twin, path, samples=PADDED)
    assert snr_db(ll.Runner(path)(PADDED), model(PADDED)) > 25


def test_a_masked_output_does_not_stop_shrinking():
    model = chain((12, 4), layers.Masking(), layers.Dense(16, "relu"), layers.Dense(2))
    assert ll.shrink(model, PADDED, macs=800).count_params() < model.count_params()


@pytest.mark.filterwarnings("ignore:Layer 'functional.*mask")
@pytest.mark.parametrize("copy", [ll.quantize, ll.optimize])
def test_a_copy_passes_a_mask_from_outside_on(copy):
    inner = copy(chain((None, 4), layers.Dense(4, "swish"), layers.LayerNormalization()), PADDED)
    model = chain((None, 4), layers.Masking(), inner, layers.GlobalAveragePooling1D())
    assert_close(model(PADDED), model(CLIPS))
