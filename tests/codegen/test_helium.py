"""The Helium kernels take every common layer, and are exact at the limits of their registers."""

import numpy as np
import pytest

from lingvo_lite.codegen.lower.recognize import recognize
from lingvo_lite.codegen.targets import arm_helium
from lingvo_lite.codegen.targets.cores import CORES, choose_kernel
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.ir.window import Window
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.read import read
from tests.codegen import random_layers
from tests.codegen.cores import STRICT, assert_equals_micro, needs_tools
from tests.codegen.test_element_types import TypedFile

CPU = "cortex-m55"


class WideFile(random_layers.RandomFile):
    """Its channels are too many for an offset in an instruction, or for an unrolled loop."""

    def channels(self):
        return self.pick(3, 64, 127, 128, 130, 143, 144, 301)


def families_chosen(*contents):
    operations = [op for content in contents for op in recognize(read(ModelFile(content)))]
    return {
        type(choose_kernel(op.layer, CORES[CPU].families, False)) for op in operations if op.layer
    }


def test_every_family_is_chosen_and_no_layer_is_left_to_others():
    files = [random_layers.separate_layers(kind, 7, 20) for kind in random_layers.KINDS]
    for dtype in "int16", "float32":
        file = TypedFile(dtype)
        x, window = file.input((1, 6, 6, 8)), Window.of((3, 3))
        x = file.convolve("DEPTHWISE_CONV_2D", x, window, (1, 3, 3, 8), 3, depthMultiplier=1)
        files.append(file.content([file.pointwise(x), *(file.transposed(x) for _ in range(4))]))
    assert families_chosen(*files) == set(arm_helium.FAMILIES)


@needs_tools
@pytest.mark.parametrize("level", ["-O0", "-Os", "-O3"])
def test_wide_layers_at_each_level_of_optimization(level, tmp_path):
    file = WideFile(list(level.encode()))
    kinds = ["conv", "depthwise", "pool", *random_layers.KINDS]
    outputs = [getattr(file, kind)(file.input((1, 4, 3, file.channels()))) for kind in kinds]
    assert_equals_micro(file.content(outputs), CPU, tmp_path, flags=(*STRICT, level))


@needs_tools
def test_sums_at_the_limit_of_16_bits(tmp_path):
    file, outputs = random_layers.RandomFile(0), []
    window = Window.of((3, 3), padding="SAME")
    for channels, weight in (8, -128), (16, -128), (16, 127):
        x = file.input((1, 6, 6, channels))
        steps, scales = np.full((1, 3, 3, channels), weight), np.full(channels, 4e-4, np.float32)
        constants = [
            file.builder.weights(steps, "int8", scales, 3),
            file.builder.weights(np.zeros(channels), "int32", scales * np.float32(x.quant.scale)),
        ]
        options = {"depthMultiplier": 1, **random_layers.sliding(window)}
        quant = QuantParams(x.quant.scale, 0)
        outputs += [
            file.apply("DEPTHWISE_CONV_2D", [x.index, *constants], x.shape, quant, **options)
        ]
    # More than 256 pixels, nearly all at one end of the range, overflow a 16-bit total.
    x = file.input((1, 30, 30, 5))
    lifted = file.apply("RELU", [x.index], x.shape, QuantParams(x.quant.scale * 8, -128))
    axes = file.builder.constant(np.int32([1, 2]))
    outputs += [file.apply("MEAN", [lifted.index, axes], (1, 5), lifted.quant)]
    assert_equals_micro(file.content(outputs), CPU, tmp_path)
