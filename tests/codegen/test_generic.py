"""Holds the ops on whole tensors to Micro, with options and scales that exports rarely have."""

import shutil
import subprocess

import numpy as np
import pytest

import lingvo_lite as ll
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.tflite.builtins import BUILTINS, make_options
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.codegen.many_files import WARNINGS, differences_from_micro, generate_all
from tests.tflite.by_hand import FileBuilder

BLOCKS = [2, 3], [[1, 0], [4, 1]]


class OneOp:
    """Makes files of one op each, with seeded scales. `files` holds them by name."""

    def __init__(self, dtype, seed):
        self.dtype, self.rng, self.files = dtype, np.random.default_rng(seed), {}
        self._start()

    def _start(self):
        self.builder, self.inputs = FileBuilder(), []

    def quant(self, reach=8, dtype=None):
        """Returns parameters for values of about this size, or None for floats."""
        dtype = dtype or self.dtype
        if dtype == "float32":
            return None
        bits = 16 if dtype == "int16" else 8
        scale = np.float32(reach * 2 ** self.rng.uniform(-1.5, 1.5) / 2 ** (bits - 1))
        zero_point = 0 if bits == 16 else int(self.rng.integers(-100, 100))
        return QuantParams(float(scale), zero_point + 128 * (dtype == "uint8"), bits)

    def input(self, shape, quant, dtype=None):
        self.inputs.append(self.builder.tensor(shape, dtype or self.dtype, quant))
        return self.inputs[-1]

    def whole(self, *values):
        return [self.builder.constant(np.array(value, np.int32)) for value in values]

    def add(self, name, inputs, shape, quant, dtype=None, **options):
        y = self.builder.tensor(shape, dtype or self.dtype, quant)
        self.builder.operator(name, inputs, [y], make_options(name, **options))
        self.builder.set_ports(self.inputs, [y])
        if self.dtype in BUILTINS[name].micro:
            self.files[f"{name} {len(self.files)}"] = self.builder.finish()
        self._start()

    def functions(self):
        for name in ("ABS", "HARD_SWISH", "LEAKY_RELU", "RELU"):
            options = {"alpha": 0.3} if name == "LEAKY_RELU" else {}
            self.add(name, [self.input((999,), self.quant())], (999,), self.quant(), **options)
        for name in ("LOGISTIC", "TANH", "SOFTMAX", "L2_NORMALIZATION", "LOG_SOFTMAX"):
            quant = self.quant() and BUILTINS[name].fixed_quant(self.quant().bits)
            options = {"beta": 0.75} if name == "SOFTMAX" else {}
            self.add(name, [self.input((99, 20), self.quant())], (99, 20), quant, **options)
        if self.dtype == "int8":
            x = self.input((999,), QuantParams(self.quant().scale, -128))
            self.add("RSQRT", [x], (999,), self.quant(2))
        if self.dtype == "int16":
            for name, scale in (("LOGISTIC", 8 / 32767), ("TANH", 8 / 32767), ("TANH", 2**-11)):
                x = self.input((9999,), QuantParams(scale, 0, 16))
                self.add(name, [x], (9999,), QuantParams(2**-15, 0, 16))

    def conversions(self):
        targets = {"float32": ["int8", "int16"], "int8": ["int16", "uint8"], "int16": ["int8"]}
        for dtype in targets[self.dtype]:
            x = self.input((999,), self.quant())
            self.add("QUANTIZE", [x], (999,), self.quant(2, dtype), dtype)
        self.add("DEQUANTIZE", [self.input((99,), self.quant())], (99,), None, "float32")
        if self.dtype == "int8":
            x = self.input((999,), self.quant(8, "uint8"), "uint8")
            self.add("QUANTIZE", [x], (999,), self.quant())
        if self.dtype == "float32":
            self.add("CAST", [self.input((99,), None)], (99,), None, "int32")

    def pairs(self):
        for name in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU", "LESS"):
            pair = [self.input(shape, self.quant()) for shape in ((9, 9, 20), (9, 1, 20))]
            options = {"fusedActivationFunction": 1} if name == "SUB" else {}
            result = (None, "bool") if name == "LESS" else (self.quant(30),)
            self.add(name, pair, (9, 9, 20), *result, **options)
        for adjX, adjY in ((False, False), (True, True)):
            pair = [self.input(shape, self.quant()) for shape in ((2, 1, 7, 7), (3, 7, 7))]
            self.add("BATCH_MATMUL", pair, (2, 3, 7, 7), self.quant(150), adjX=adjX, adjY=adjY)

    def linear(self, name, shapes, axis, bias_type, **options):
        """`axis` is that of the weights' scales, or None for one scale."""
        (before, kernel_shape, after), quant = shapes, self.quant()
        steps = self.rng.integers(-127, 128, kernel_shape)
        bias = self.rng.integers(-9999, 9999, after[-1])
        if quant:
            scales = np.float32(self.rng.uniform(0.001, 0.002, 1 if axis is None else after[-1]))
            kernel = self.builder.weights(steps, "int8", scales, axis or 0)
            bias_scales = scales * np.float32(quant.scale)
            biases = [self.builder.weights(bias, bias_type, bias_scales)] if bias_type else []
        else:
            kernel, *biases = (self.builder.constant(np.float32(x / 999)) for x in (steps, bias))
        inputs = [self.input(before, quant), kernel]
        if name == "TRANSPOSE_CONV":
            inputs = [*self.whole(after), *inputs[::-1]]
        self.add(name, inputs + biases, after, self.quant(), **options)

    def linears(self):
        window = {"strideH": 2, "strideW": 1, "padding": 0, "fusedActivationFunction": 1}
        small, large = (2, 4, 6, 4), (2, 8, 6, 4)
        bias_types = ["int64", "int32", None] if self.dtype == "int16" else ["int32"]
        for bias_type in bias_types:
            for axis in (None, 0):
                self.linear("FULLY_CONNECTED", ((99, 30), (9, 30), (99, 9)), axis, bias_type)
        for bias_type in bias_types[:2]:
            self.linear("CONV_2D", (large, (4, 3, 2, 4), small), 0, bias_type, **window)
        self.linear("TRANSPOSE_CONV", (small, (4, 5, 2, 4), large), 0, bias_types[0], **window)
        shapes = (2, 8, 6, 2), (1, 3, 3, 4), small
        self.linear("DEPTHWISE_CONV_2D", shapes, 3, bias_types[0], depthMultiplier=2, **window)

    def reductions(self):
        for name in ("MEAN", "SUM"):
            x = self.input((3, 9, 5, 7), self.quant())
            self.add(name, [x, *self.whole([0, -2])], (9, 7), self.quant())

    def moves(self):
        quant = self.quant()

        def move(name, before, constants, after, **options):
            self.add(
                name, [self.input(before, quant), *self.whole(*constants)], after, quant, **options
            )

        for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
            for options in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
                move(name, (2, 5, 9, 2), [(13, 4)], (2, 13, 4, 2), **options)
        move("BATCH_TO_SPACE_ND", (12, 3, 3, 2), BLOCKS, (2, 5, 4, 2))
        move("MIRROR_PAD", (3, 4), [[[2, 1], [0, 3]]], (6, 7), mode=1)
        move("SQUEEZE", (3, 1, 4), [], (3, 4))
        move("EXPAND_DIMS", (3, 4), [[1]], (3, 1, 4))
        self.add("SHAPE", [self.input((3, 4), quant)], (2,), None, "int32", outType=2)
        inputs = [self.input((2, 3, 4, 5), quant), self.input((2, 6), None, "int32")]
        self.add("GATHER", inputs, (2, 3, 6, 5), quant, axis=2, batchDims=1)


def files_of(dtype, seed=0):
    maker = OneOp(dtype, seed)
    for kind in ("functions", "conversions", "pairs", "linears", "reductions", "moves"):
        getattr(maker, kind)()
    return maker.files


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_single_ops_equal_micro(dtype, tmp_path):
    assert differences_from_micro(files_of(dtype), tmp_path) == {}


def test_a_convolution_of_a_constant(tmp_path):
    maker = OneOp("int8", 0)
    values = maker.rng.normal(0, 3, (1, 4, 6, 4))
    maker.input((1,), None, "float32")
    maker.input = lambda shape, quant: maker.builder.constant(values, quant)
    shapes = values.shape, (4, 3, 2, 4), values.shape
    maker.linear("CONV_2D", shapes, 0, "int32", strideH=1, strideW=1)
    assert differences_from_micro(maker.files, tmp_path) == {}


@pytest.mark.parametrize("name", ["RELU6", "SPACE_TO_BATCH_ND"])
def test_ops_that_micro_gets_wrong_are_held_to_litert(name, tmp_path):
    maker, quant = OneOp("int8", 0), QuantParams(0.1, -50)
    x = maker.input((2, 5, 4, 2), quant)
    if name == "RELU6":
        inputs, y = [x], maker.builder.tensor((2, 5, 4, 2), "int8", QuantParams(0.03, -128))
    else:
        inputs, y = [x, *maker.whole(*BLOCKS)], maker.builder.tensor((12, 3, 3, 2), "int8", quant)
    maker.builder.operator(name, inputs, [y])
    maker.builder.set_ports([x], [y])
    (tmp_path / "model.tflite").write_bytes(maker.builder.finish())
    assert "of LiteRT" in ll.generate_c(tmp_path / "model.tflite", tmp_path).checked


def test_a_bias_with_the_axis_of_its_kernel_as_old_converters_wrote_it(tmp_path):
    maker, shape = OneOp("int8", 0), (1, 4, 6, 4)
    options = {"strideH": 1, "strideW": 1, "depthMultiplier": 1}
    maker.linear("DEPTHWISE_CONV_2D", (shape, (1, 3, 3, 4), shape), 3, "int32", **options)
    file = ModelFile(*maker.files.values())
    file.main.tensors[file.operators[0].inputs[2]].quantization.quantizedDimension = 3
    assert differences_from_micro({"old": file.to_bytes()}, tmp_path) == {}


def test_a_type_without_a_kernel_is_refused(tmp_path):
    builder = FileBuilder()
    x, y = (builder.tensor((4,), "float32", QuantParams(0.1, 0), name) for name in ("x", "power"))
    builder.operator("EXP", [x], [y])
    builder.set_ports([x], [y])
    (tmp_path / "model.tflite").write_bytes(builder.finish())
    with pytest.raises(ValueError, match="int8 EXP in layer 'power'"):
        ll.generate_c(tmp_path / "model.tflite", tmp_path)


@pytest.mark.skipif(not shutil.which("avr-gcc"), reason="Debian's gcc-avr and avr-libc are missing")
def test_the_code_builds_where_int_has_16_bits_or_says_why_not(tmp_path):
    def complaints(contents):
        (tmp_path / "all.c").write_text(generate_all(contents, tmp_path))
        command = ["avr-gcc", "-mmcu=atmega1284p", *WARNINGS, "-fsyntax-only", "all.c"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    assert not complaints([*files_of("int8").values(), *files_of("int16").values()])
    maker = OneOp("float32", 0)
    maker.add("ABS", [maker.input((9000,), None)], (9000,), None)
    assert "object of 36000 bytes, which is too large" in complaints(maker.files.values())
