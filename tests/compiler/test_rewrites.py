"""Each rewrite where it applies, and where it must not."""

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import assert_close, assert_exports, chain, inputs_for, make, randomized

IMAGE = (8, 8, 4)
BN, ReLU = layers.BatchNormalization, layers.ReLU


def conv(size=3, filters=4, **options):
    return layers.Conv2D(filters, size, **{"padding": "same", **options})


def side_by_side(merge, *branches):
    return lambda x: merge([branch(x) for branch in branches])


def shuffle_by_hand(x):
    grouped = layers.Reshape((*x.shape[1:3], 2, -1))(x)
    return layers.Reshape(x.shape[1:])(layers.Permute((1, 2, 4, 3))(grouped))


def halves(x):
    return keras.ops.split(x, 2, -1)


CASES = {
    "dilated conv, bn, relu": (
        lambda: [conv(dilation_rate=2, use_bias=False), BN(), ReLU()],
        {"CONV_2D": 1},
    ),
    "bn before a valid conv": (lambda: [BN(), conv(padding="valid")], {"CONV_2D": 1}),
    "bn before a padded conv": (lambda: [BN(), conv()], {"MUL": 1, "ADD": 1, "CONV_2D": 1}),
    "bn, pooling, flatten, dense": (
        lambda: [BN(), layers.MaxPooling2D(), layers.Flatten(), layers.Dense(2)],
        {"MAX_POOL_2D": 1, "RESHAPE": 1, "FULLY_CONNECTED": 1},
    ),
    "bn and relu after a concat": (
        lambda: [side_by_side(layers.Concatenate(), conv(1), conv(3)), BN(), ReLU()],
        {"CONV_2D": 2, "CONCATENATION": 1},
    ),
    "padding that is SAME": (
        lambda: [layers.ZeroPadding2D(((0, 1), (0, 1))), conv(padding="valid", strides=2)],
        {"CONV_2D": 1},
    ),
    "padding that is not": (
        lambda: [layers.ZeroPadding2D(1), conv(padding="valid", strides=2)],
        {"PAD": 1, "CONV_2D": 1},
    ),
    "zeros before a maximum": (
        lambda: [layers.ZeroPadding2D(1), layers.MaxPooling2D(3, 1)],
        {"PAD": 1, "MAX_POOL_2D": 1},
    ),
    "three branches": (
        lambda: [side_by_side(layers.Add(), conv(1), BN(), conv(3), conv((1, 3))), ReLU()],
        {"CONV_2D": 1},
    ),
    "branches that would grow": (
        lambda: [side_by_side(layers.Add(), conv((5, 1)), conv((1, 5)))],
        {"CONV_2D": 2, "ADD": 1},
    ),
    "siblings": (
        lambda: [side_by_side(layers.Concatenate(), conv(3, 2), conv(3, 5))],
        {"CONV_2D": 1},
    ),
    "slices joined again": (lambda: [conv(), halves, layers.Concatenate()], {"CONV_2D": 1}),
    "a concat cut again": (
        lambda: [side_by_side(layers.Concatenate(), conv(1), conv(3)), halves, layers.Multiply()],
        {"CONV_2D": 2, "MUL": 1},
    ),
    "a shuffle after a conv": (lambda: [conv(), ReLU(), shuffle_by_hand], {"CONV_2D": 1}),
    "a shuffle before convs": (
        lambda: [make(ll.layers.ChannelShuffleLayer), layers.SeparableConv2D(3, 3)],
        {"DEPTHWISE_CONV_2D": 1, "CONV_2D": 1},
    ),
    "hard swish written out": (
        lambda: [conv(), lambda x: x * (ReLU(6)(x + 3) * (1 / 6))],
        {"CONV_2D": 1, "HARD_SWISH": 1},
    ),
    "pooling over everything": (lambda: [layers.AveragePooling2D(8)], {"MEAN": 1}),
    "a constant shape": (
        lambda: [conv(8, 100, padding="valid"), layers.Reshape((50, 2))],
        {"CONV_2D": 1, "RESHAPE": 1},
    ),
    "a nested model": (lambda: [conv(), keras.Sequential([BN(), ReLU()])], {"CONV_2D": 1}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_ops_that_are_left(case, path):
    make_layers, expected = CASES[case]
    assert assert_exports(chain(IMAGE, *make_layers()), path).ops == expected


def test_a_1d_stack_is_reshaped_only_at_its_ends(path):
    def block(x):
        y = layers.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="tanh")(x)
        return layers.MaxPooling1D()(layers.Concatenate()([x + y, y])[..., 2:6])

    assert assert_exports(chain((16, 4), block, block), path).ops["RESHAPE"] == 2


def test_shufflenet_needs_no_transpose(path):
    model = randomized(ll.models.shufflenet_v2((16, 16, 3), 3, channels=20).Instantiate())
    assert "TRANSPOSE" not in assert_exports(model, path).ops


def kernel_shapes(model):
    return [tuple(w.shape[-2:]) for w in ll.optimize(model).weights if w.name == "kernel"]


def scale_filters(layer, channels, factor):
    kernel = layer.kernel.numpy()
    kernel[..., channels] *= factor
    layer.kernel.assign(kernel)


def test_constant_channels_go_through_depthwise_add_and_concat(path):
    first, second, depthwise = conv(1), conv(3), layers.DepthwiseConv2D(3)
    both = side_by_side(layers.Add(), keras.Sequential([first, ReLU()]), second)
    model = chain(IMAGE, both, depthwise, lambda x: layers.Concatenate()([x, x]), conv(1, 2))
    scale_filters(first, [0, 1, 2], 0)
    scale_filters(second, [1, 2, 3], 0)
    assert kernel_shapes(model) == [(4, 2), (4, 2), (1, 2), (4, 2)]
    assert "prune channels" in assert_exports(model, path).rewrites


def test_unread_channels_go():
    model = chain(IMAGE, conv(3, 8), ReLU(), lambda x: x[..., 2:5], layers.DepthwiseConv2D(3))
    assert kernel_shapes(model) == [(4, 3), (1, 3)]


@pytest.mark.parametrize(("bias", "channels"), [(1.0, 4), (-1.0, 3)])
def test_a_constant_beside_padding_stays_unless_it_is_zero(bias, channels, path):
    first = conv(1, activation="relu")
    model = chain(IMAGE, first, conv(3))
    scale_filters(first, 0, 0)
    first.bias.assign(np.full(4, bias))
    assert kernel_shapes(model) == [(4, channels), (channels, 4)]
    assert_exports(model, path)


def test_tiny_weights_stay_if_a_later_layer_amplifies_them(path):
    first, middle = conv(1, use_bias=False, activation="relu"), layers.DepthwiseConv2D(1)
    model = chain(IMAGE, first, middle, conv(1))
    scale_filters(first, 0, 1e-8)
    middle.kernel.assign(np.reshape([1e8, 1, 1, 1], (1, 1, 4, 1)))
    assert "prune channels" not in assert_exports(model, path).rewrites


def test_the_optimized_model_saves_and_exports_under_the_same_names(path):
    inputs = {"image": keras.Input(IMAGE, name="image")}
    x = layers.GroupNormalization(1, name="norm")(BN()(conv(name="conv")(inputs["image"])))
    outputs = [ReLU(name="scores")(conv()(x)), (x + np.ones(IMAGE, np.float32))]
    model = randomized(keras.Model(inputs, outputs))
    lean = ll.optimize(model)
    assert not {id(w) for w in lean.weights} & {id(w) for w in model.weights}
    lean.save(path.with_suffix(".keras"))
    reloaded = keras.models.load_model(path.with_suffix(".keras"))
    x = {"image": inputs_for(model)}
    assert_close(reloaded(x), model(x))
    assert "Output   scores" in str(assert_exports(reloaded, path, x))
