"""optimize="fastest": Winograd's 3x3 convolution, and weights that are copied to RAM."""

import numpy as np
import pytest

from lingvo_lite.codegen.generate import write_c
from lingvo_lite.codegen.targets.arm_dsp.convolution import ConvolveFromRam
from lingvo_lite.codegen.targets.arm_dsp.winograd import Winograd
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.ir.window import Window
from tests.codegen.cores import STRICT, assert_equals_micro, needs_tools
from tests.codegen.random_layers import RandomFile

# The input's shape, the number of filters, and the padding.
WINOGRAD_SHAPES = {
    "whole rounds": ((8, 8, 16), 16, "SAME"),
    "odd sizes and a partial round": ((9, 13, 24), 19, "SAME"),
    "channels that do not fill a word": ((8, 10, 21), 20, "VALID"),
    "odd sizes without padding": ((13, 13, 28), 24, "VALID"),
    "rows too long for an offset": ((4, 70, 64), 8, "SAME"),
    "the most channels": ((4, 4, 128), 10, "SAME"),
    "the most filters": ((4, 4, 12), 512, "SAME"),
}


def convolve(file, x, filters, size=(3, 3), padding="SAME", strides=(1, 1), groups=1):
    window = Window.of(size, strides, (1, 1), padding)
    return file.convolve("CONV_2D", x, window, (filters, *size, x.shape[3] // groups), 0)


def run(content, folder, flags=STRICT):
    """Holds the results to Micro's and the sizes to their bounds. Returns the kinds of kernels."""
    source, measured = assert_equals_micro(content, "cortex-m4", folder, "fastest", flags)
    assert measured.flash_bytes <= source.flash_bytes
    assert measured.stack_bytes <= source.stack_bytes
    return [type(op.kernel) for cascade in source.cascades for op in cascade.operations]


@needs_tools
def test_winograd_equals_micro(tmp_path):
    file = RandomFile(0)
    outputs = [
        convolve(file, file.input((1, *shape)), filters, padding=padding)
        for shape, filters, padding in WINOGRAD_SHAPES.values()
    ]
    assert run(file.content(outputs), tmp_path) == [Winograd] * len(outputs)


@needs_tools
def test_the_largest_sums_of_winograd_equal_micro(tmp_path):
    file = RandomFile(0)
    # This brings every value to -128.
    x = file.input((1, 4, 4, 128))
    x = file.apply("RELU", [x.index], x.shape, QuantParams(64.0, -128))
    filters, scales = np.resize([-128, 127], (128, 3, 3, 8)).T, np.ones(8, np.float32)
    weights = file.builder.weights(filters, "int8", scales)
    biases = file.builder.weights(np.arange(8), "int32", 64 * scales)
    quant, options = QuantParams(16.0, 0), {"strideH": 1, "strideW": 1}
    y = file.apply("CONV_2D", [x.index, weights, biases], (1, 4, 4, 8), quant, **options)
    assert Winograd in run(file.content([y]), tmp_path)


@needs_tools
def test_layers_that_overwrite_their_inputs_in_bands_equal_micro(tmp_path):
    file = RandomFile(6)
    x = convolve(file, file.input((1, 47, 22, 3)), 16)
    x = convolve(file, convolve(file, x, 24), 24)
    x = convolve(file, convolve(file, x, 18, size=(1, 1)), 10, strides=(2, 2), groups=2)
    kinds = run(file.content([x]), tmp_path)
    assert kinds == [ConvolveFromRam, Winograd, Winograd, ConvolveFromRam, ConvolveFromRam]


@pytest.mark.parametrize(("cpu", "side"), [("cortex-m4", 1), ("cortex-m3", 8), (None, 8)])
def test_it_is_the_code_for_speed_where_nothing_pays(cpu, side, tmp_path):
    file, path, texts = RandomFile(0), tmp_path / "model.tflite", []
    path.write_bytes(file.content([convolve(file, file.input((1, side, side, 16)), 16)]))
    for goal in "speed", "fastest":
        write_c(path, tmp_path, "net", cpu, goal)
        texts.append((tmp_path / "net.c").read_text())
    assert texts[0] == texts[1]
