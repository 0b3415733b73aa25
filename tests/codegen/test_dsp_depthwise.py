"""The DSP kernels for depthwise convolution, addition and pooling, where their paths divide."""

import pytest

from lingvo_lite.codegen.lower import recognize
from lingvo_lite.codegen.targets import cores
from lingvo_lite.codegen.targets.arm_dsp import (
    addition,
    depthwise,
    depthwise_sliding,
    depthwise_small,
    pooling,
    scaling,
)
from lingvo_lite.ir.window import Window
from lingvo_lite.runtime.runner import LoadedFile
from lingvo_lite.tflite.read import read
from tests.codegen.cores import assert_equals_micro, needs_tools
from tests.codegen.random_layers import RandomFile, sliding

pytestmark = needs_tools

# Each case is the input's shape, the window's size, strides and dilation, and the multiplier.
DEPTHWISE = {
    depthwise_small.SmallDepthwise: [
        ((25, 5, 8), (3, 3), (1, 1), (1, 1), 1),
        ((30, 53, 3), (3, 3), (1, 1), (1, 1), 2),
        ((9, 48, 5), (3, 3), (2, 2), (1, 1), 1),
        ((7, 16, 2), (2, 3), (1, 1), (3, 1), 1),
        ((9, 21, 3), (3, 3), (1, 1), (2, 2), 1),
        ((5, 12, 3), (3, 3), (1, 2), (1, 3), 1),
        ((3, 7, 700), (3, 3), (1, 1), (1, 1), 1),
    ],
    depthwise_sliding.SlidingDepthwise: [
        ((30, 40, 3), (5, 5), (1, 1), (1, 1), 1),
        ((8, 12, 5), (7, 7), (2, 1), (1, 1), 2),
        ((5, 7, 4), (2, 4), (1, 1), (2, 1), 1),
        ((4, 9, 7), (3, 6), (1, 1), (1, 1), 1),
        ((6, 5, 2), (9, 9), (1, 1), (1, 1), 1),
    ],
    depthwise_sliding.SequenceDepthwise: [
        ((1, 12, 5), (1, 4), (1, 1), (1, 1), 1),
        ((1, 97, 3), (1, 9), (1, 1), (1, 1), 2),
        ((1, 203, 8), (1, 32), (1, 1), (1, 1), 1),
    ],
    scaling.Scaling: [((5, 3, 7), (1, 1), (1, 1), (1, 1), 1)],
    depthwise.Depthwise: [
        ((1, 1, 9), (1, 1), (1, 1), (1, 1), 1),
        ((1, 20, 6), (1, 15), (1, 1), (1, 4), 1),
        ((9, 9, 17), (7, 7), (2, 2), (1, 1), 1),
        ((1, 3, 2), (1, 2), (1, 1), (1, 1), 260),
    ],
}


class FixedWidthFile(RandomFile):
    """Its weights all have `bits` bits."""

    def __init__(self, seed, bits):
        super().__init__(seed)
        self.bits = bits

    def pick(self, *options):
        is_width = isinstance(options[0], int) and options == (8, 8, 4)
        return self.bits if is_width else super().pick(*options)

    def layer(self, shape, size, strides, dilation, multiplier):
        x, window = self.input((1, *shape)), Window.of(size, strides, dilation, "SAME")
        kernel_shape = (1, *size, shape[-1] * multiplier)
        name = "DEPTHWISE_CONV_2D"
        return self.convolve(name, x, window, kernel_shape, 3, depthMultiplier=multiplier)


def chosen_families(content):
    families = cores.CORES["cortex-m4"].families
    file = LoadedFile(content, "the file", runtime="micro").file
    layers = [operation.layer for operation in recognize.recognize(read(file))]
    return {type(cores.choose_kernel(layer, families, False)) for layer in layers}


@pytest.mark.parametrize("family", DEPTHWISE, ids=lambda family: family.__name__)
def test_each_depthwise_family(family, tmp_path):
    file = FixedWidthFile(0, bits=8)
    content = file.content([file.layer(*case) for case in 2 * DEPTHWISE[family]])
    assert chosen_families(content) == {family}
    assert_equals_micro(content, "cortex-m4", tmp_path)


def test_int4_depthwise(tmp_path):
    file = FixedWidthFile(1, bits=4)
    cases = DEPTHWISE[depthwise.Depthwise] + DEPTHWISE[depthwise_sliding.SlidingDepthwise]
    content = file.content([file.layer(*case) for case in cases])
    assert chosen_families(content) == {depthwise.Depthwise}
    assert_equals_micro(content, "cortex-m4", tmp_path)


def test_addition_with_and_without_a_table(tmp_path):
    file = RandomFile(2)
    shapes = 8 * [(1, 13, 11, 9), (1, 9, 11, 9)]
    content = file.content([file.add(file.input(shape)) for shape in shapes])
    assert chosen_families(content) == {addition.Add}
    assert_equals_micro(content, "cortex-m4", tmp_path)


def test_pooling_of_more_pixels_than_a_halfword_can_sum(tmp_path):
    file = RandomFile(3)
    x, window = file.input((1, 23, 25, 7)), Window.of((5, 5), padding="SAME")
    options = {"filterHeight": 5, "filterWidth": 5, **sliding(window)}
    large = file.apply("MAX_POOL_2D", [x.index], x.shape, x.quant, **options)
    outputs = [file.global_pool(large) for _ in range(6)]
    outputs += [file.pool(source, Window.of((16, 16))) for source in 3 * [x, large]]
    content = file.content(outputs)
    assert chosen_families(content) == {pooling.PoolGlobally, pooling.Pool}
    assert_equals_micro(content, "cortex-m4", tmp_path)
