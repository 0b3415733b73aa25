"""The special cases of the DSP extension's convolution, and the per-channel numbers it uses."""

import numpy as np
import pytest

from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.channels import Channels
from lingvo_lite.codegen.targets.arm_dsp.convolution import Convolve
from lingvo_lite.codegen.targets.cores import CORES, choose_kernel
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.ir.window import Window
from tests.codegen.cores import STRICT, assert_equals_micro, needs_tools
from tests.codegen.random_layers import RandomFile

# The input's shape, the filters' shape, and the window's strides and dilation.
SHAPES = {
    "rows too long for an offset": ((4, 300, 16), (2, 3, 2, 16), (1, 37), (2, 1)),
    "taps too far apart for an offset": ((1, 70, 130), (3, 1, 2, 130), (1, 9), (1, 40)),
    "outputs too far apart for an offset": ((2, 2, 3), (2050, 1, 1, 3), (1, 1), (1, 1)),
    "odd channels in a loop": ((5, 4, 67), (5, 3, 3, 67), (1, 1), (1, 1)),
    "groups of an odd size": ((6, 5, 12), (9, 3, 3, 4), (2, 1), (1, 1)),
    "a sequence": ((14, 1, 10), (17, 5, 1, 10), (1, 1), (2, 1)),
    "two pixels": ((2, 1, 200), (4, 1, 1, 200), (1, 1), (1, 1)),
    "an input that is read where it lies": ((1, 1, 2052), (5, 1, 1, 2052), (1, 1), (1, 1)),
    "patches that exceed the scratch memory": ((3, 3, 256), (3, 3, 3, 256), (1, 1), (1, 1)),
}


def convolution(weights, pixels=9, bias=0, shifts=-8):
    filters, depth = weights.shape
    geometry = layers.Geometry(pixels, 1, depth, pixels, 1, filters)
    numbers = (np.full(filters, value) for value in (bias, 2**30 + 5, shifts))
    output = layers.OutputRange(3, -128, 127)
    return layers.Convolution(geometry, weights[:, None, None], 8, -7, *numbers, output)


@needs_tools
@pytest.mark.parametrize(("optimize", "level"), [("speed", "-O0"), ("ram", "-O3")])
def test_unusual_shapes_equal_micro(optimize, level, tmp_path):
    file, outputs = RandomFile(int(level[-1])), []
    for shape, filters, strides, dilation in SHAPES.values():
        window = Window.of(filters[1:3], strides, dilation, "SAME")
        outputs.append(file.convolve("CONV_2D", file.input((1, *shape)), window, filters, 0))
    assert_equals_micro(file.content(outputs), "cortex-m4", tmp_path, optimize, (*STRICT, level))


@needs_tools
def test_sums_at_the_limits_of_each_packing_equal_micro(tmp_path):
    file, outputs = RandomFile(0), []
    cases = (8, 8, -128), (8, 516, 127), (8, 517, 127), (4, 511, -8), (4, 512, -8), (4, 99, 7)
    for bits, depth, weight in cases:
        # This brings every value to -128.
        x, coarse = file.input((1, 5, 1, depth)), QuantParams(64.0, -128)
        x = file.apply("RELU", [x.index], x.shape, coarse)
        filters, scales = np.full((2, 1, 1, depth), weight), np.ones(2, np.float32)
        weights = file.builder.weights(filters, f"int{bits}", scales)
        inputs = [x.index, weights, file.builder.weights(np.zeros(2), "int32", 64 * scales)]
        quant = QuantParams(256.0 * depth * abs(weight), 0)
        outputs.append(file.apply("CONV_2D", inputs, (1, 5, 1, 2), quant, strideH=1, strideW=1))
    assert_equals_micro(file.content(outputs), "cortex-m4", tmp_path)


@pytest.mark.parametrize("pixels", [1, 2, 9])
@pytest.mark.parametrize("shifts", [-31, -8, 0, 4])
def test_no_scale_falls_back_to_a_slow_kernel(pixels, shifts):
    layer = convolution(np.arange(-25, 26).reshape(3, 17), pixels, shifts=shifts)
    assert isinstance(choose_kernel(layer, CORES["cortex-m4"].families, False), Convolve)


def test_a_long_dense_layer_needs_no_scratch_memory():
    assert Convolve(convolution(np.ones((2, 4096), np.int8), pixels=1), False).scratch_bytes == 0


def test_only_constant_channels_are_replaced():
    weights = np.array([[100, -100], [100, -100], [100, -100], [0, 0]])
    layer = convolution(weights, bias=[0, 0, 10**9, 5120], shifts=[-8, -31, -8, -8])
    channels = Channels.of(layer)
    assert channels.is_constant.tolist() == [False, True, True, True]
    assert channels.weights.any((1, 2, 3)).tolist() == [True, False, False, False]
    results = channels.bias * channels.multipliers * 2.0 ** (channels.shifts - 31) + 3
    assert results[1:].tolist() == [3, 127, 13]
