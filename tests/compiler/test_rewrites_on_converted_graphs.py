"""The rewrites on the kinds of graph that TensorFlow's converter gives, built by hand."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.common.nests import Interface
from lingvo_lite.compiler import passes
from lingvo_lite.compiler.evaluate import in_float
from lingvo_lite.compiler.legalize.lift_sequences import lift_sequences
from lingvo_lite.compiler.rewrites.cancel_layouts import cancel_layouts
from lingvo_lite.compiler.rewrites.stage import simplifying
from lingvo_lite.compiler.streaming.timeline import Timeline
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.ir.origin import Origin


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Halves(ops.Op):
    """An op with two outputs, which tells the rewrites nothing about itself."""

    def __call__(self, *inputs):
        return tf.split(inputs[0], 2, -1)

    def mixed_axes(self, rank):
        return set(range(rank))

    def channel_sources(self, *shapes):
        return None


class Builder:
    def __init__(self, shape, dtype="float32"):
        self.x = Tensor(shape, dtype)
        self.graph = Graph("by_hand", [self.x], Interface(None))
        self._rng = np.random.default_rng(0)

    def noise(self, *shape):
        return np.asarray(self._rng.standard_normal(shape), np.float32)

    def op(self, op, *inputs):
        dtype = inputs[0].dtype if inputs else "float32"
        output = Tensor(op.output_shape(*(t.shape for t in inputs)), dtype)
        return self.graph.add_node(op, inputs, [output], Origin(type(op).__name__)).output

    def constant(self, *shape):
        return self.op(ops.Constant(value=self.noise(*shape)))

    def dense(self, x, units=4, unread=()):
        kernel = self.noise(x.shape[-1], units)
        kernel[list(unread)] = 0
        return self.op(ops.Dense(kernel=kernel, bias=self.noise(units)), x)

    def conv(self, x):
        kernel, window = self.noise(3, x.shape[-1], 4), ops.Window.of((3,), padding="SAME")
        return self.op(ops.Conv(kernel=kernel, bias=self.noise(4), window=window), x)

    def scale(self, x):
        channels = x.shape[-1]
        return self.op(ops.ChannelScale(kernel=self.noise(channels), bias=self.noise(channels)), x)

    def add(self, *inputs):
        return self.op(ops.Binary(kind="ADD"), *inputs)

    def reshape(self, x, *shape):
        return self.op(ops.Reshape(shape=shape), x)

    def transpose(self, x, *order):
        return self.op(ops.Transpose(order=order), x)

    def cut(self, x, start, stop):
        return self.op(ops.Slice.along(x.rank, -1, start, stop), x)

    def halves(self, x):
        outputs = [Tensor((*x.shape[:-1], x.shape[-1] // 2)) for _ in range(2)]
        return self.graph.add_node(Halves(), [x], outputs, Origin("halves")).outputs

    def rewritten(self, *outputs):
        """Rewrites the graph, checks its results and types, and returns the names of its ops."""
        graph, x = self.graph, np.asarray(3 * self.noise(*self.x.shape), self.x.dtype)
        graph.set_outputs(outputs)
        before = in_float.run(graph, [x])
        passes.run(graph, [*simplifying(None), (lift_sequences, cancel_layouts)])
        values = in_float.values(graph, [x])
        for tensor, wanted in zip(graph.outputs, before, strict=True):
            assert tensor.shape == wanted.shape
            np.testing.assert_allclose(values[tensor], wanted, rtol=1e-5, atol=1e-5)
        for tensor, value in values.items():
            assert (tensor.shape, tensor.dtype) == (value.shape, np.asarray(value).dtype.name)
        return [type(node.op).__name__ for node in graph.nodes()]


@pytest.mark.parametrize("constant_first", [False, True])
@pytest.mark.parametrize("shape", [(), (1,), (4,), (5, 1), (5, 4), (1, 1, 4), (2, 5, 4)])
def test_a_constant_of_any_rank_between_kernels(shape, constant_first):
    b = Builder((2, 5, 3))
    terms = [b.conv(b.x), b.constant(*shape)]
    total = b.add(*(terms[::-1] if constant_first else terms))
    b.rewritten(b.conv(b.dense(total, unread=[1])))
    assert not any(node.input.made_by(ops.Constant) for node in b.graph.each(ops.Reshape))


def test_a_constant_in_a_concat_keeps_its_channels_while_others_go():
    b = Builder((2, 3))
    joined = b.op(ops.Concat(axis=1), b.constant(2, 2), b.dense(b.x))
    b.rewritten(b.dense(b.scale(joined), unread=[0, 3]))
    assert next(b.graph.each(ops.Concat)).output.shape == (2, 5)


def test_a_transpose_stays_before_a_constant_that_broadcasts():
    b = Builder((2, 3, 3))
    total = b.add(b.transpose(b.x, 0, 2, 1), b.constant(3))
    assert b.rewritten(b.transpose(total, 0, 2, 1)).count("Transpose") == 2


def test_vectors():
    b = Builder((2, 4))
    mean = b.op(ops.Reduce(kind="AVG", axes=(0,), keepdims=False), b.scale(b.x))
    squashed = b.op(ops.Activation(name="TANH"), b.scale(mean))
    assert b.rewritten(b.dense(squashed, unread=[1]))[-1] == "Dense"


def test_scalars():
    b = Builder(())
    swapped = b.transpose(b.reshape(b.x, 1, 1, 1), 0, 2, 1)
    assert b.rewritten(b.add(b.reshape(swapped), b.constant())) == ["Constant", "Binary"]


def test_explicit_reshapes_of_rank_six_become_a_shuffle_and_vanish():
    b = Builder((2, 1, 2, 3, 6))
    swapped = b.transpose(b.reshape(b.x, 2, 1, 2, 3, 2, 3), 0, 1, 2, 3, 5, 4)
    shuffled = b.reshape(swapped, 2, 1, 2, 3, 6)
    assert b.rewritten(b.dense(b.reshape(shuffled, 12, 6))) == ["Reshape", "Dense"]


def test_a_shuffle_passes_a_slice_that_spells_out_all_channels():
    b = Builder((2, 5, 6))
    shuffled = b.op(ops.Shuffle(groups=2), b.dense(b.x, 6))
    cut = b.op(ops.Slice(bounds=((0, 2, 1), (1, 4, 1), (0, 6, 1))), shuffled)
    assert b.rewritten(b.dense(cut, unread=[2])) == ["Dense", "Slice", "Dense"]


def test_channels_go_before_a_slice_that_counts_from_the_end():
    b = Builder((2, 3))
    wide = b.dense(b.x, 6)
    b.rewritten(b.dense(b.cut(wide, -3, -1)), b.cut(wide, 0, 1))
    assert wide.shape == (2, 3)


@pytest.mark.parametrize("dtype", ["int32", "int64", "bool"])
def test_new_tensors_keep_the_type_of_integers(dtype):
    b = Builder((2, 3, 6), dtype)
    joined = b.op(ops.Concat(axis=2), b.cut(b.x, 0, 2), b.cut(b.x, 2, 4))
    swapped = b.transpose(b.x, 0, 2, 1)
    doubled = b.op(ops.Concat(axis=1), swapped, swapped)
    assert b.rewritten(joined, doubled) == ["Slice", "Concat", "Transpose"]


def test_an_op_with_two_outputs_keeps_all_channels():
    b = Builder((2, 4, 3))
    first, second = b.halves(b.transpose(b.scale(b.conv(b.x)), 0, 2, 1))
    assert "Halves" in b.rewritten(b.dense(b.scale(second), unread=[0]))
    assert first.shape == second.shape == (2, 4, 2)


def test_an_explicit_reshape_within_each_frame_can_be_streamed():
    b = Builder((1, 8, 6))
    b.graph.set_outputs([b.reshape(b.x, 1, 8, 2, 3)])
    assert b.graph.outputs[0] in Timeline(b.graph).timings
    b.graph.set_outputs([b.reshape(b.x, 1, 4, 12)])
    with pytest.raises(ValueError, match="depends on other frames"):
        Timeline(b.graph)
