"""Layers in int16 and float32, and transposed ones, run in bands and give Micro's results."""

import numpy as np
import pytest

from lingvo_lite.codegen import emulation
from lingvo_lite.codegen.generate import footprint
from lingvo_lite.codegen.targets import cores, portable
from lingvo_lite.codegen.targets.drivers import convolution
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.ir.window import Window
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.read import read
from tests.codegen.cores import assert_equals_micro, needs_tools
from tests.codegen.many_files import differences_from_micro
from tests.codegen.random_layers import RandomFile, sliding
from tests.codegen.test_planning import SAME, generate


class TypedFile(RandomFile):
    def __init__(self, dtype, seed=0):
        super().__init__(seed)
        self.dtype = dtype

    def quant(self, scale):
        if self.dtype == "int8":
            return super().quant(scale)
        return QuantParams(float(np.float32(scale / 256)), 0, 16) if self.dtype == "int16" else None

    def linear(self, name, x, kernel_shape, axis, shape, **options):
        steps = self.rng.integers(-127, 128, kernel_shape)
        channels, quant = shape[-1], self.quant(0.11)
        scales = np.float32(self.rng.uniform(1, 2, channels) / 99 / (steps.size / channels) ** 0.5)
        bias = self.rng.integers(-9999, 9999, channels)
        if quant:
            bias_type = "int64" if self.dtype == "int16" else "int32"
            kernel = self.builder.weights(steps, "int8", scales, axis)
            bias = self.builder.weights(bias, bias_type, scales * np.float32(x.quant.scale))
        else:
            reals = steps * scales[0], bias / 9999
            kernel, bias = (self.builder.constant(np.float32(each)) for each in reals)
        inputs = [x.index, kernel]
        if name == "TRANSPOSE_CONV":
            inputs = [self.builder.constant(np.int32(shape)), kernel, x.index]
        return self.apply(name, [*inputs, bias], shape, quant, **options, **self.activation())

    def transposed(self, x):
        size = self.pick(1, 2, 3, 5), self.pick(1, 2, 3)
        strides, padding = self.pick((1, 1), (2, 2), (1, 3), (3, 1)), self.pick("SAME", "VALID")
        axes = zip(x.shape[1:3], size, strides, strict=True)
        sizes = [n * stride + max(k - stride, 0) * (padding == "VALID") for n, k, stride in axes]
        channels, options = self.channels(), sliding(Window.of(size, strides, padding=padding))
        shapes = (channels, *size, x.shape[3]), (x.shape[0], *sizes, channels)
        return self.linear("TRANSPOSE_CONV", x, shapes[0], 0, shapes[1], **options)

    def separate(self, kinds, count):
        return self.content([getattr(self, k)(self.input()) for k in kinds for _ in range(count)])

    def chain(self):
        x = self.pointwise(self.input((1, 40, 12, 3)), 8)
        x = self.pool(self.depthwise(x), Window.of((2, 2), (2, 2)))
        options = sliding(Window.of((3, 3), (2, 2), padding="SAME"))
        shape = 1, 2 * x.shape[1], 2 * x.shape[2], 8
        x = self.linear("TRANSPOSE_CONV", x, (8, 3, 3, x.shape[3]), 0, shape, **options)
        return self.content([self.convolve("CONV_2D", x, SAME, (2, 3, 3, 8), 0)])


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_random_layers(dtype, tmp_path):
    content = TypedFile(dtype).separate(["conv", "depthwise", "dense", "pool", "transposed"], 8)
    assert differences_from_micro({dtype: content}, tmp_path) == {}


@needs_tools
@pytest.mark.parametrize("cpu", ["cortex-m3", "cortex-m4", "cortex-m55"])
def test_transposed_int8_layers(cpu, tmp_path):
    assert_equals_micro(TypedFile("int8", len(cpu)).separate(["transposed"], 12), cpu, tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_a_chain_needs_only_lines(dtype, tmp_path):
    content = TypedFile(dtype, 2).chain()
    fast, frugal = (generate(content, tmp_path, optimize=goal) for goal in ("speed", "ram"))
    assert frugal.ram_bytes - frugal.stack_bytes < 0.6 * (fast.ram_bytes - fast.stack_bytes)


@needs_tools
@pytest.mark.parametrize("cpu", ["cortex-m3", "cortex-m4", "cortex-m55"])
def test_the_figures_bound_what_the_compiler_makes_of_int16(cpu, tmp_path):
    content = TypedFile("int16", 2).chain()
    generated = generate(content, tmp_path, cpu=cpu)
    graph = read(ModelFile(content))
    x, y = (np.zeros(tensor.shape, tensor.dtype) for tensor in (*graph.inputs, *graph.outputs))
    measured = emulation.run(tmp_path, cpu, [[x]], [y])
    assert measured.flash_bytes <= generated.flash_bytes
    assert measured.stack_bytes <= generated.stack_bytes


class FloatProduct(convolution.Convolve):
    """The least that an inner kernel has to give."""

    dtypes = ("float32",)
    capacity = 3

    def multiply(self, section, name, pixel_step):
        layer, channels = self.layer, self.layer.geometry.out_channels
        filters, depth = channels // layer.groups, layer.weights[0].size
        weights, bias = section.array("weights", layer.weights), section.array("bias", layer.bias)
        section.include("targets/arithmetic/clamp")
        return f"""
          for (int32_t i = 0; i < pixels * {filters}; i++) {{
            const int32_t pixel = i / {filters}, filter = group * {filters} + i % {filters};
            const float *values = (const float *)(x + pixel * {pixel_step});
            float sum = {bias}[filter];
            for (int k = 0; k < {depth}; k++) sum += values[k] * {weights}[filter * {depth} + k];
            ((float *)y)[pixel * {channels} + i % {filters}] =
                clamp(sum, {layer.output.low:e}f, {layer.output.high:e}f);
          }}"""


def test_the_driver_serves_an_inner_kernel_of_another_type(tmp_path, monkeypatch):
    monkeypatch.setitem(cores.CORES, None, cores.Core(None, (FloatProduct, *portable.FAMILIES)))
    content = TypedFile("float32").separate(["conv", "depthwise", "dense"], 10)
    assert differences_from_micro({"driven": content}, tmp_path) == {}
    assert "gather_line(&sliding" in (tmp_path / "net0.c").read_text()


def test_the_footprint_of_a_graph_is_that_of_its_c(tmp_path):
    generated = generate(content := TypedFile("int8", 2).chain(), tmp_path, cpu="cortex-m4")
    sizes = footprint(read(ModelFile(content)), "cortex-m4", "speed")
    assert sizes == (generated.flash_bytes, generated.ram_bytes)
