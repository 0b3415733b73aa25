"""The portable kernels take the common layers, and their special cases give Micro's bytes."""

import subprocess

import numpy as np
import pytest

import lingvo_lite as ll
from lingvo_lite.codegen.targets.portable import weights
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.ir.window import Window
from tests.codegen import random_layers
from tests.codegen.cores import assert_equals_micro, needs_tools

SANITIZED = (
    "gcc -std=c99 -O1 -Wall -Wextra -pedantic -Werror -fsanitize=address,undefined "
    "-fno-sanitize-recover=all net.c examples/net_test.c -lm && ./a.out"
)


def pointwise(file, x, steps, factors, bias=0, bits=8, activation=0, zero_point=3):
    """Adds a 1x1 convolution whose sums are rescaled by exactly `factors`."""
    channels = len(steps)
    scales = np.full(channels, factors, np.float32)
    kernel = file.builder.weights(np.reshape(steps, (channels, 1, 1, -1)), f"int{bits}", scales, 0)
    biases = file.builder.weights(np.full(channels, bias), "int32", scales)
    options = {"strideH": 1, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 1}
    options["fusedActivationFunction"] = activation
    shape, quant = (*x.shape[:3], channels), QuantParams(1.0, zero_point)
    return file.apply("CONV_2D", [x.index, kernel, biases], shape, quant, **options)


def unit_input(file, shape):
    file.inputs.append(file.value(shape, QuantParams(1.0, 0)))
    return file.inputs[-1]


def test_every_kind_of_layer_has_a_fast_kernel_with_defined_behaviour(tmp_path):
    file = random_layers.RandomFile(5)
    outputs = [getattr(file, kind)(file.input()) for kind in random_layers.KINDS * 2]
    (tmp_path / "model.tflite").write_bytes(file.content(outputs))
    ll.generate_c(tmp_path / "model.tflite", tmp_path)
    source = (tmp_path / "net.c").read_text()
    assert "void convolve" not in source
    for sign in ("multiply_4x2", "multiply_8_channels", "scale_finely(a + b", "taps_inside(top"):
        assert sign in source
    subprocess.run(SANITIZED, shell=True, check=True, cwd=tmp_path)


@needs_tools
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m3"])
def test_ties_and_shifts_on_both_sides_of_the_short_path(cpu, tmp_path):
    file, outputs = random_layers.RandomFile(0), []
    x = unit_input(file, (1, 37, 7, 1))
    # Powers of two make many ties. The large biases put a tie in reach of the long shifts.
    exponents = np.array([1, 0, -1, -2, -3, -20, -21, -22, -23, -24, -27, -28, -29] * 2)
    bias = np.where(exponents < -8, 3 * 2.0 ** (-exponents - 1), 0) * np.repeat([1, -1], 13)
    for activation, zero_point in ((0, 3), (0, 127), (1, -128), (1, 5), (3, -7)):
        options = {"activation": activation, "zero_point": zero_point}
        outputs.append(pointwise(file, x, np.ones(26), 2.0**exponents, bias, **options))
    assert_equals_micro(file.content(outputs), cpu, tmp_path)


@needs_tools
def test_depthwise_layers_beyond_the_tile_and_the_table_of_taps(tmp_path):
    file, outputs = random_layers.RandomFile(1), []
    for size, multiplier in (((3, 3), 5), ((3, 3), 8), ((3, 3), 9), ((1, 128), 1), ((1, 129), 1)):
        x, window = file.input((1, size[0], 131, 3)), Window.of(size, padding="SAME")
        shape = (1, *size, 3 * multiplier)
        name = "DEPTHWISE_CONV_2D"
        outputs.append(file.convolve(name, x, window, shape, 3, depthMultiplier=multiplier))
    assert_equals_micro(file.content(outputs), "cortex-m3", tmp_path)
    assert "void convolve" not in (tmp_path / "net.c").read_text()


@needs_tools
@pytest.mark.parametrize(("bits", "live"), [(8, 31), (4, 31), (8, 0)])
def test_flash_holds_only_live_filters_at_their_own_width(bits, live, tmp_path):
    file, depth = random_layers.RandomFile(2), 1024
    steps = file.rng.integers(-8, 8, (64, depth))
    steps[file.rng.permutation(64)[live:]] = 0
    y = pointwise(file, unit_input(file, (1, 5, 1, depth)), steps, 0.004, np.arange(64) * 99, bits)
    _, measured = assert_equals_micro(file.content([y]), "cortex-m3", tmp_path)
    assert 0 < measured.flash_bytes - live * depth * bits // 8 < 4000


def test_int4_pairs_cover_the_whole_range():
    pairs = np.mgrid[-8:8, -8:8].reshape(2, -1)
    (stored,) = weights.packed(pairs, 4, axis=0)
    np.testing.assert_array_equal([(stored & 15) - 8, stored >> 4], pairs)
