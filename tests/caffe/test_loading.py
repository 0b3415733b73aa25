import random

import keras
import numpy as np
import pytest

import lingvo_lite as ll
from lingvo_lite.importers.caffe.converters import CONVERTERS
from tests.caffe.cases import Case, layer, names, net
from tests.helpers import assert_close, assert_exports, noise

X = noise(2, 4, 3, 5)
CONV = "convolution_param { num_output: 4 kernel_size: 1 }"


def stretched(x, axis, size):
    places = np.linspace(0, x.shape[axis] - 1, size)
    return np.apply_along_axis(lambda row: np.interp(places, range(len(row)), row), axis, x)


UNRECORDED = {
    "Clip": ("clip_param { min: -0.5 max: 0.2 }", X.clip(-0.5, 0.2)),
    "Swish": ("swish_param { beta: 2 }", X / (1 + np.exp(-2 * X))),
    "ReLU6": ("", X.clip(0, 6)),
    "ShuffleChannel": ("shuffle_channel_param { group: 2 }", X[:, [0, 2, 1, 3]]),
    "Permute": ("permute_param { order: [0, 3] }", X.transpose(0, 3, 1, 2)),
    "Upsample": ("upsample_param { scale: 2 }", X.repeat(2, 2).repeat(2, 3)),
    "Interp": (
        "interp_param { zoom_factor: 3 pad_end: -1 }",
        stretched(stretched(X[..., :2, :4], 2, 4), 3, 10),
    ),
    "Normalize": (
        "norm_param { across_spatial: false channel_shared: false scale_filler { value: 3 } }",
        3 * X / np.linalg.norm(X, axis=1, keepdims=True),
    ),
    "Pooling": (
        "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }",
        X[..., :2, :4].reshape(2, 4, 1, 2, 2, 2).max((3, 5)),
    ),
    "ConvolutionDepthwise": (
        "convolution_param { num_output: 8 kernel_size: 1 weight_filler { value: 2 } }",
        2 * X.repeat(2, 1),
    ),
}


@pytest.mark.parametrize("kind", UNRECORDED)
def test_later_and_fork_layers_match_numpy(kind, tmp_path, path):
    settings, want = UNRECORDED[kind]
    model = ll.caffe.load(net(tmp_path, layer(kind, settings), x=X.shape), None, "channels_first")
    assert_close(model({"x": X})["y"], want)
    assert_exports(model, path, {"x": X})


@pytest.mark.parametrize(
    ("factors", "size"),
    [
        ("", (7, 8)),
        ("zoom_factor: 2", (5, 9)),
        ("zoom_factor: 1", (3, 5)),
        ("shrink_factor: 2", (2, 3)),
        ("shrink_factor: 2 zoom_factor: 3", (7, 8)),
    ],
)
def test_interp_prefers_one_factor_to_a_size_but_a_size_to_two_factors(factors, size, tmp_path):
    interp = layer("Interp", f"interp_param {{ height: 7 width: 8 {factors} }}")
    model = ll.caffe.load(net(tmp_path, interp, x=X.shape), None, "channels_first")
    assert_close(model({"x": X})["y"], stretched(stretched(X, 2, size[0]), 3, size[1]))


def test_a_depthwise_convolution_without_num_output_keeps_the_channels(tmp_path):
    settings = "convolution_param { kernel_size: 1 weight_filler { value: 2 } }"
    source = net(tmp_path, layer("ConvolutionDepthwise", settings), x=X.shape)
    assert_close(ll.caffe.load(source, None, "channels_first")({"x": X})["y"], 2 * X)


def test_silenced_blobs_are_returned_only_if_there_are_no_others(tmp_path):
    silenced = layer("ReLU"), 'layer { name: "end" type: "Silence" bottom: "y" bottom: "x" }'
    model = ll.caffe.load(net(tmp_path, *silenced, x=X.shape), None, "channels_first")
    assert_close(model({"x": X}), {"y": X.clip(0)})
    model = ll.caffe.load(net(tmp_path, *silenced, layer("TanH", top="z"), x=X.shape))
    assert list(model.output) == ["z"]


def test_axpy(tmp_path):
    source = net(tmp_path, layer("Axpy", bottoms="a x x"), a=(2, 4), x=X.shape)
    got = ll.caffe.load(source, None, "channels_first")({"a": X[:, :, 0, 0], "x": X})["y"]
    assert_close(got, X[:, :, :1, :1] * X + X)


def test_a_registered_layer_gets_its_fields(tmp_path):
    @ll.caffe.register("Gain", gain_param={"factor": 1.0, "channel": [0]})
    def gain(own, x):
        p = own.params.gain_param
        return keras.ops.take(x, list(p.channel), axis=1) * p.factor

    source = net(tmp_path, layer("Gain", "gain_param { factor: 3 channel: [2, 0] }"), x=X.shape)
    model = ll.caffe.load(source, None, "channels_first")
    del CONVERTERS["Gain"]
    assert_close(model({"x": X})["y"], 3 * X[:, [2, 0]])


TRAINING = """
layer { name: "feed" type: "Data" top: "data" top: "label" include { phase: TEST }
        transform_param { mirror: true } data_param { source: "lmdb" backend: LMDB } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" param { lr_mult: 1 }
        convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
        inner_product_param { num_output: 2 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""


def test_a_training_net_loads_with_its_shapes_and_learns(tmp_path):
    source = net(tmp_path, TRAINING)
    with pytest.raises(ValueError, match="input_shapes={'data'"):
        ll.caffe.load(source)
    with pytest.warns(UserWarning, match="left out .*'feed', 'loss'"):
        model = ll.caffe.load(source, input_shapes={"data": (1, 1, 5, 5), "label": (1,)})
    assert isinstance(model.get_layer("bn"), ll.layers.BatchNormLayer)
    x = noise(64, 5, 5, 1)
    model.compile(keras.optimizers.Adam(0.03), keras.losses.SparseCategoricalCrossentropy(True))
    losses = model.fit(
        {"data": x}, {"fc": np.int32(x[:, 2, 2, 0] > 0)}, epochs=15, verbose=0
    ).history
    assert losses["loss"][-1] < 0.3 * losses["loss"][0]


def test_outputs_stop_before_unsupported_types_which_are_all_listed(tmp_path):
    tail = (
        layer("Proposal", "proposal_param { scale: 3 }", "y", "z"),
        layer("Odd", "", "z", "w"),
    )
    source = net(tmp_path, layer("ReLU"), *tail, x=X.shape)
    with pytest.raises(ValueError, match="'Proposal' in 'z'; 'Odd' in 'w'"):
        ll.caffe.load(source)
    model = ll.caffe.load(source, outputs=["y"], input_shapes={"x": (1, 7)})
    assert model.output["y"].shape == (None, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            layer("Convolution", CONV.replace("}", "\n hole: 2 }")),
            "'y': the field 'hole' in line 3",
        ),
        (layer("ReLU", "odd_param # why\n { a: 1 }"), "'odd_param'"),
        (layer("ReLU", "relu_param { negative_slope: much }"), "line 2 is no valid"),
        (layer("ReLU")[:-4], "is no valid prototxt"),
        (layer("InnerProduct", "inner_product_param { num_output: 4000000000 }"), "'y'.*limit"),
        (layer("Tile", "tile_param { tiles: 2000000000 }"), "'y'.*limits"),
        (layer("ReLU", bottoms="x x"), "'y': it cannot take 2 bottoms"),
        (layer("Flatten") + layer("ReLU", "", "y") + layer("TanH", top="z"), "also changes 'x'"),
        ("a {" * 5000, "nests too deeply"),
    ],
    ids=range(9),
)
def test_mistakes_are_named(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        ll.caffe.load(net(tmp_path, text, x=X.shape))


def test_wrong_files_are_named(caffe_folder, tmp_path):
    text, binary = Case(caffe_folder / "layers/convolution_3x3").files
    (tmp_path / "short").write_bytes(binary.read_bytes()[:-9])
    other = net(tmp_path, layer("Convolution", CONV, name="new"), x=X.shape)
    for given, message in (
        ((binary, text), "prototxt comes first"),
        ((text, text), "is no whole caffemodel"),
        ((text, tmp_path / "short"), "cut short"),
        ((other, binary), "'new'.*has no weights"),
    ):
        with pytest.raises(ValueError, match=message):
            ll.caffe.load(*given)


def test_shared_blobs_stay_tied(tmp_path):
    shared = CONV + ' param { name: "w" } param { name: "b" }'
    twice = layer("Convolution", shared), layer("Convolution", shared, "y", "z")
    assert len(ll.caffe.load(net(tmp_path, *twice, x=X.shape)).weights) == 2


def mutate(content, rng):
    words = content.split(b" ")
    place = rng.randrange(len(words))
    numbers = [i for i, word in enumerate(words) if word.strip().isdigit()]
    if numbers and rng.random() < 0.6:
        words[rng.choice(numbers)] = rng.choice([b"0", b"-1", b"1", b"7", b"4000000000"]) + b"\n"
    else:
        words[place] = rng.choice([b"", rng.choice(words), rng.randbytes(2)])
    return b" ".join(words)


@pytest.mark.parametrize("seed", range(4))
def test_a_mutated_net_loads_or_gives_a_value_error(seed, caffe_folder, tmp_path):
    rng, refused = random.Random(seed), 0
    for name in rng.choices(names("layers"), k=100):
        given = list(Case(caffe_folder / "layers" / name).files)
        which = int(rng.random() < 0.2)
        (tmp_path / "changed").write_bytes(mutate(given[which].read_bytes(), rng))
        given[which] = tmp_path / "changed"
        try:
            ll.caffe.load(*given[: rng.choice([1, 2, 2])])
        except ValueError as error:
            assert ".prototxt" in str(error) or "changed" in str(error), name
            refused += 1
    assert 20 < refused < 100


def test_the_command_exports_in_one_step(command, caffe_folder, path):
    text, binary = Case(caffe_folder / "layers/prelu_per_channel").files
    assert "1 PRELU" in command("export", text, "--weights", binary, "-o", path)
    assert "--weights" in command("export", text, "-o", path, status=1)


def test_a_prototxt_txt_without_weights_is_exported_with_a_warning(command, tmp_path):
    source = net(tmp_path, layer("Convolution", CONV), x=X.shape)
    printed = command("export", source.rename(tmp_path / "v1.2.Prototxt.TXT"), "--untrained")
    assert "untrained" in printed and (tmp_path / "v1.2.tflite").exists()


def test_normalize_survives_a_black_pixel_in_int8(tmp_path, path):
    model = ll.caffe.load(net(tmp_path, layer("Normalize", UNRECORDED["Normalize"][0]), x=X.shape))
    x = noise(8, 3, 5, 4)
    x[0, 0] = 0
    assert ll.export(model, path, "int8", x).snr_db > 30
