"""For each row of the table of builtins, a function that becomes that op."""

import functools

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import lingvo_lite as ll
from lingvo_lite.compiler import passes
from lingvo_lite.compiler.calibrate.stage import calibrate
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.legalize.stage import legalize
from lingvo_lite.compiler.recipe import Recipe
from lingvo_lite.compiler.rewrites.stage import spelling_out
from lingvo_lite.compiler.to_builtins import to_builtins
from lingvo_lite.compiler.tracing import tracer
from lingvo_lite.tflite.write import write
from tests.helpers import chain, make, noise

SHAPE = (4, 6, 4)
PRECISIONS = {"float32": "float32", "int8": "int8", "int16": "int16x8"}
BLOCK = [2, 2], [[0, 0], [0, 0]]


def other(x):
    return tf.reverse(x, [2])


FUNCTIONS = {
    "ABS": tf.abs,
    "ADD_N": lambda x: tf.add_n([x, other(x), x * x]),
    "BATCH_MATMUL": lambda x: tf.matmul(x, other(x), transpose_b=True),
    "BATCH_TO_SPACE_ND": lambda x: tf.batch_to_space(tf.reshape(x, [4, 2, 3, 4]), *BLOCK),
    "BROADCAST_TO": lambda x: tf.broadcast_to(x[:, :1], [1, 3, 6, 4]),
    "CAST": lambda x: tf.cast(x > 0, tf.float32),
    "CEIL": tf.math.ceil,
    "COS": tf.cos,
    "CUMSUM": lambda x: tf.cumsum(x, 1) + tf.cumsum(x, 2, exclusive=True, reverse=True),
    "DEPTH_TO_SPACE": lambda x: tf.nn.depth_to_space(x, 2),
    "DIV": lambda x: x / (other(x) * x * x * other(x) + 1),
    "EQUAL": lambda x: tf.equal(tf.round(x), tf.round(other(x))),
    "EXP": tf.exp,
    "FLOOR": tf.floor,
    "FLOOR_DIV": lambda x: tf.math.floordiv(x, 0.3),
    "FLOOR_MOD": lambda x: tf.math.floormod(x, 8.0),
    "GATHER": lambda x: tf.gather(x, [3, 0, 0], axis=2),
    "GATHER_ND": lambda x: tf.gather_nd(x, [[[0, 3, 1], [0, 0, 5]]]),
    "GREATER": lambda x: x > other(x),
    "GREATER_EQUAL": lambda x: x >= other(x),
    "L2_NORMALIZATION": lambda x: x * tf.math.rsqrt(tf.reduce_sum(tf.square(x), -1, True)),
    "LESS": lambda x: x < other(x),
    "LESS_EQUAL": lambda x: x <= other(x),
    "LOG": lambda x: tf.math.log(x + 6),
    "LOGICAL_AND": lambda x: (x > 0) & (x < other(x)),
    "LOGICAL_NOT": lambda x: ~((x > 0) & (x < other(x))),
    "LOGICAL_OR": lambda x: (x > 0) | (x < other(x)),
    "LOG_SOFTMAX": tf.nn.log_softmax,
    "MIRROR_PAD": lambda x: tf.pad(x, [(0, 0), (1, 1), (2, 0), (0, 0)], "REFLECT"),
    "NEG": tf.negative,
    "NOT_EQUAL": lambda x: tf.not_equal(tf.round(x), tf.round(other(x))),
    "PACK": lambda x: tf.stack([x[0], other(x)[0]], 1),
    "REDUCE_ALL": lambda x: tf.reduce_all(x > -1, 2),
    "REDUCE_MIN": lambda x: tf.reduce_min(x, 2),
    "RELU_N1_TO_1": lambda x: tf.clip_by_value(x, -1, 1),
    "REVERSE_V2": other,
    "ROUND": lambda x: tf.round(tf.floor(8 * x) / 4),
    "RSQRT": lambda x: tf.math.rsqrt(x + 6),
    "SELECT": lambda x: tf.raw_ops.Select(condition=x > other(x), x=x, y=other(x)),
    "SELECT_V2": lambda x: tf.where(x > x[:, :1], x, x[:, :1]),
    "SIN": tf.sin,
    "SLICE": lambda x: tf.slice(x, [0, 1, 2, 0], [1, 2, 3, 4]),
    "SPACE_TO_BATCH_ND": lambda x: tf.space_to_batch(x, *BLOCK),
    "SPACE_TO_DEPTH": lambda x: tf.nn.space_to_depth(x, 2),
    "SPLIT": lambda x: tf.maximum(*tf.split(x, 2, 2)),
    "SPLIT_V": lambda x: tf.concat(tf.split(x, [1, 2, 3], 2)[::-1], 2),
    "SQRT": lambda x: tf.sqrt(x + 6),
    "SQUARE": tf.square,
    "SQUARED_DIFFERENCE": lambda x: tf.math.squared_difference(x, other(x)),
    "SUM": lambda x: tf.reduce_sum(x, 2),
    "TILE": lambda x: tf.tile(x, [1, 2, 1, 3]),
    "UNPACK": lambda x: tf.maximum(*tf.unstack(x, axis=1)[1:3]),
}
LAYERS = {
    "ADD": lambda: lambda x: x + x[:, :1],
    "ARG_MAX": lambda: lambda x: keras.ops.argmax(x, -1),
    "ARG_MIN": lambda: lambda x: keras.ops.argmin(x, 2, keepdims=True),
    "AVERAGE_POOL_2D": lambda: layers.AveragePooling2D(3, 2, "same"),
    "CONCATENATION": lambda: lambda x: layers.Concatenate()([x, x[..., 1:]]),
    "CONV_2D": lambda: layers.Conv2D(4, 2, padding="same", groups=2),
    "DEPTHWISE_CONV_2D": lambda: layers.DepthwiseConv2D(2, depth_multiplier=2, dilation_rate=2),
    "ELU": layers.ELU,
    "FULLY_CONNECTED": lambda: keras.Sequential([layers.Reshape((-1, 2)), layers.Dense(1)]),
    "GELU": lambda: layers.Activation("gelu"),
    "HARD_SWISH": lambda: layers.Activation("hard_swish"),
    "LEAKY_RELU": layers.LeakyReLU,
    "LOGISTIC": lambda: layers.Activation("sigmoid"),
    "MAX_POOL_2D": layers.MaxPooling2D,
    "MAXIMUM": lambda: lambda x: keras.ops.maximum(x, x[:, :1]),
    "MEAN": layers.GlobalAveragePooling2D,
    "MINIMUM": lambda: lambda x: keras.ops.minimum(x, x[:, :1]),
    "MUL": lambda: lambda x: x * x[:, :1],
    "PAD": layers.ZeroPadding2D,
    "PADV2": lambda: lambda x: keras.ops.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)], "constant", 2.0),
    "PRELU": lambda: layers.PReLU(shared_axes=[1, 2]),
    "REDUCE_MAX": layers.GlobalMaxPooling2D,
    "RELU": layers.ReLU,
    "RELU6": lambda: layers.ReLU(6),
    "RESHAPE": layers.Flatten,
    "RESIZE_BILINEAR": lambda: layers.UpSampling2D(3, interpolation="bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": lambda: layers.UpSampling2D(3),
    "SOFTMAX": layers.Softmax,
    "STRIDED_SLICE": lambda: lambda x: x[:, ::-1, 1::2],
    "SUB": lambda: lambda x: x - x[:, :1],
    "TANH": lambda: layers.Activation("tanh"),
    "TRANSPOSE": lambda: make(ll.layers.ChannelShuffleLayer),
    "TRANSPOSE_CONV": lambda: layers.Conv2DTranspose(3, 3, 2, activation="relu"),
}
# No small function makes these: they change a tensor's type or compute open sizes, or the
# converter prefers another op.
WITHOUT_A_CASE = {"DEQUANTIZE", "EXPAND_DIMS", "QUANTIZE", "RELU_0_TO_1", "SHAPE", "SQUEEZE"}


def model_with(builtin):
    if builtin in LAYERS:
        return chain(SHAPE, LAYERS[builtin]())
    result = FUNCTIONS[builtin](tf.zeros((1, *SHAPE)))

    class Function(layers.Layer):
        def call(self, x):
            return FUNCTIONS[builtin](x)

        def compute_output_spec(self, x):
            return keras.KerasTensor(result.shape, np.dtype(result.dtype.as_numpy_dtype).name)

    x = keras.Input(SHAPE, batch_size=1)
    return keras.Model(x, Function(name="function")(x))


@functools.cache
def traced(builtin):
    """Returns an input, the model's result for it, and the model's graph."""
    model, x = model_with(builtin), noise(1, *SHAPE)
    return x, np.asarray(model(x)), tracer.trace(model)


@functools.cache
def exported(builtin, dtype, target):
    """Returns the compiled graph, and the file that is written from it."""
    x, _, original = traced(builtin)
    recipe, graph = Recipe(PRECISIONS[dtype], refines=False), original.copy()
    passes.run(graph, spelling_out(recipe, target))  # A rewrite could replace the op.
    graph = calibrate(graph, Samples([[x]], graph), recipe, target)
    graph = to_builtins(legalize(graph, recipe, target))
    return graph, write(graph)
