"""Seeded int8 files of odd shapes and extreme scales, built without Keras."""

from typing import NamedTuple

import numpy as np

from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.ir.window import Window
from lingvo_lite.tflite.builtins import make_options
from tests.tflite.by_hand import FileBuilder

KINDS = ("conv", "pointwise", "depthwise", "dense", "add", "pool", "global_pool", "look_up")


class Value(NamedTuple):
    index: int
    shape: tuple
    quant: QuantParams


class RandomFile:
    """Each method named in KINDS adds such a layer behind `x`, and returns its result."""

    def __init__(self, seed):
        self.rng, self.builder, self.inputs = np.random.default_rng(seed), FileBuilder(), []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def channels(self):
        return self.pick(1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 35)

    def value(self, shape, quant, name=None):
        return Value(self.builder.tensor(shape, "float32", quant, name), tuple(shape), quant)

    def quant(self, scale):
        return QuantParams(float(np.float32(scale)), self.pick(-128, -128, 0, 127, -77, 5))

    def input(self, shape=None):
        sizes = self.pick((1, 23), (9, 1), (1, 1), (3, 3), (7, 5), (6, 8), (13, 11), (2, 17))
        shape = shape or (self.pick(1, 1, 1, 1, 2), *sizes, self.channels())
        self.inputs.append(self.value(shape, self.quant(self.pick(0.004, 0.05, 0.11))))
        return self.inputs[-1]

    def apply(self, name, inputs, shape, quant, **options):
        y = self.value(shape, quant, name.lower())
        self.builder.operator(name, inputs, [y.index], make_options(name, **options))
        return y

    def activation(self):
        return {"fusedActivationFunction": self.pick(0, 0, 1, 1, 3)}

    def window(self, x, can_dilate=True):
        size = [self.pick(1, 2, 3, 3, 3, 5, 7) for _ in range(2)]
        size = self.pick(size, [size[0]] * 2, [3, 3])
        size = [
            1 if n == 1 and self.pick(1, 1, 0) else k
            for n, k in zip(x.shape[1:3], size, strict=True)
        ]
        strides = self.pick((1, 1), (1, 1), (2, 2), (1, 2), (3, 1))
        dilation = self.pick((1, 1), (1, 1), (1, 1), (2, 2), (1, 3)) if can_dilate else (1, 1)
        window = Window.of(size, strides, dilation, self.pick("SAME", "VALID"))
        return window if min(window.output_shape(x.shape, 1)) > 0 else window.with_pads(None)

    def linear(self, name, x, kernel_shape, axis, shape, **options):
        bits = self.pick(8, 8, 4) if name != "FULLY_CONNECTED" else 8
        limit, channels = 2 ** (bits - 1) - 1, shape[-1]
        steps = self.rng.integers(-limit, limit + 1, kernel_shape)
        by_channel = np.moveaxis(steps, axis, 0)
        by_channel[0] = self.pick(by_channel[0], by_channel[0], 0, limit, -limit)
        spread = np.sqrt(by_channel[0].size) * limit * 40
        # A channel's results span the range of int8, or a thousandth of it, or far more.
        gains = self.pick([1], [1], [0.5, 2], [1e-3, 1, 30], [1, 1, 1e-9, 1e3])
        factors = 60 / spread * self.rng.choice(gains, channels) * self.rng.uniform(1, 2, channels)
        quant = self.quant(self.pick(0.02, 0.03, 0.2))
        scales = np.float32(factors * quant.scale / x.quant.scale)
        offsets = x.quant.zero_point * by_channel.reshape(channels, -1).sum(1)
        bias = offsets + self.rng.normal(0, spread, channels)
        weights = self.builder.weights(steps, f"int{bits}", scales, axis)
        biases = self.builder.weights(bias, "int32", scales * np.float32(x.quant.scale))
        inputs = [x.index, weights, biases]
        return self.apply(name, inputs, shape, quant, **options, **self.activation())

    def convolve(self, name, x, window, kernel_shape, axis, **options):
        shape = window.output_shape(x.shape, kernel_shape[axis])
        options |= {"dilationHFactor": window.dilation[0], "dilationWFactor": window.dilation[1]}
        return self.linear(name, x, kernel_shape, axis, shape, **sliding(window), **options)

    def padded(self, x):
        if self.pick(1, 1, 0):
            return x
        pads = np.int32([(0, 0), *self.rng.integers(0, 4, (2, 2)), (0, 0)])
        shape = (x.shape + pads.sum(1)).tolist()
        return self.apply("PAD", [x.index, self.builder.constant(pads)], shape, x.quant)

    def conv(self, x):
        x = self.padded(x)
        groups = self.pick(1, 1, 1, 1, 2 - x.shape[3] % 2)
        window, channels = self.window(x), self.channels() * groups
        return self.convolve(
            "CONV_2D", x, window, (channels, *window.size, x.shape[3] // groups), 0
        )

    def pointwise(self, x, channels=None):
        kernel_shape = (channels or self.channels(), 1, 1, x.shape[3])
        return self.convolve("CONV_2D", x, Window.of((1, 1)), kernel_shape, 0)

    def depthwise(self, x):
        x = self.padded(x)
        window, multiplier = self.window(x), self.pick(1, 1, 1, 1, 2, 3)
        shape = (1, *window.size, x.shape[3] * multiplier)
        return self.convolve("DEPTHWISE_CONV_2D", x, window, shape, 3, depthMultiplier=multiplier)

    def dense(self, x):
        depth, channels = self.pick(x.shape[3], int(np.prod(x.shape[1:]))), self.channels()
        shape = (int(np.prod(x.shape)) // depth, channels)
        y = self.linear("FULLY_CONNECTED", x, (channels, depth), 0, shape)
        shape = (1, shape[0], 1, channels)
        return self.apply(
            "RESHAPE", [y.index, self.builder.constant(np.int32(shape))], shape, y.quant
        )

    def add(self, x, other=None):
        other = other or self.input(x.shape)
        quant = self.quant((x.quant.scale + other.quant.scale) * self.pick(1, 1, 0.3, 0.01, 50))
        return self.apply("ADD", [x.index, other.index], x.shape, quant, **self.activation())

    def pool(self, x, window=None):
        window = window or self.window(x, can_dilate=False)
        options = {"filterHeight": window.size[0], "filterWidth": window.size[1], **sliding(window)}
        name, shape = (
            self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"),
            window.output_shape(x.shape, x.shape[3]),
        )
        return self.apply(name, [x.index], shape, x.quant, **options, **self.activation())

    def global_pool(self, x):
        name = self.pick("MEAN", "REDUCE_MAX", None)
        if name is None:
            return self.pool(x, Window.of(x.shape[1:3]))
        quant = self.quant(x.quant.scale * self.pick(1.5, 0.2)) if name == "MEAN" else x.quant
        inputs = [x.index, self.builder.constant(np.int32([1, 2]))]
        return self.apply(name, inputs, (x.shape[0], 1, 1, x.shape[3]), quant, keepDims=True)

    def look_up(self, x):
        y = self.apply("LEAKY_RELU", [x.index], x.shape, self.quant(x.quant.scale), alpha=0.3)
        return self.pick(lambda *_: y, self.product)(x, y)

    def product(self, x, y):
        quant = self.quant(x.quant.scale * y.quant.scale * self.pick(30, 200))
        inputs = self.rng.permutation([x.index, y.index]).tolist()
        return self.apply("MUL", inputs, x.shape, quant, **self.activation())

    def residual(self, x):
        window, channels = Window.of((3, 3), padding="SAME"), self.channels()
        inner = self.convolve("CONV_2D", x, window, (channels, 3, 3, x.shape[3]), 0)
        return self.add(
            *self.pick(lambda *p: p, lambda *p: p[::-1])(x, self.pointwise(inner, x.shape[3]))
        )

    def content(self, outputs):
        self.builder.set_ports([x.index for x in self.inputs], [y.index for y in outputs])
        return self.builder.finish()


def sliding(window):
    padding = int(window.pads is not None)
    return {"padding": padding, "strideH": window.strides[0], "strideW": window.strides[1]}


def separate_layers(kind, seed, count):
    """Returns a file of `count` layers, each from an input of its own to an output of its own."""
    file = RandomFile(seed)
    return file.content([getattr(file, kind)(file.input()) for _ in range(count)])


def chains(seed, count=2, length=6):
    """Returns a file of deep chains, whose layers share memory and so run in several bands."""
    file, outputs = RandomFile(seed), []
    for _ in range(count):
        x = file.input((1, *file.pick((1, 90), (27, 13), (20, 24), (41, 5)), file.channels()))
        for _ in range(length):
            kinds = "conv", "pointwise", "depthwise", "depthwise", "residual", "pool", "look_up"
            x = getattr(file, file.pick(*kinds))(x)
            outputs += [x] * file.pick(*[0] * 9, 1)
        outputs.append(getattr(file, file.pick("global_pool", "pointwise", "dense"))(x))
    return file.content(outputs)
