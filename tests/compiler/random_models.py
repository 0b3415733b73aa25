"""Seeded random graphs: odd sizes, tensors read twice, tied weights, borders and dead channels."""

import random

import keras
import numpy as np
from keras import layers

import lingvo_lite as ll
from tests.helpers import make, randomized


class Maker:
    """Each method named `add_...` returns a new tensor made from `x` and perhaps earlier ones."""

    def __init__(self, seed, rank):
        self.rng, self.rank, self.made, self.count = random.Random(seed), rank, [], 0

    def pick(self, *options):
        return self.rng.choice(options)

    def stock(self, name):
        return getattr(layers, name.format(self.rank))

    def own(self, cls, **settings):
        self.count += 1
        return make(cls, f"own{self.count}", **settings)

    def sizes(self, *options):
        return tuple(self.pick(*options) for _ in range(self.rank))

    def activation(self):
        return self.pick(None, None, "relu", "relu6")

    def same_conv(self, x, filters=None, **options):
        channels = x.shape[-1]
        filters = filters or channels
        groups = self.pick(*(n for n in (1, 1, 2, channels) if channels % n == filters % n == 0))
        padding = self.pick("same", "causal") if self.rank == 1 else "same"
        options = {"dilation_rate": self.sizes(1, 1, 2), "groups": groups, **options}
        return self.stock("Conv{}D")(filters, self.sizes(1, 1, 2, 3), padding=padding, **options)

    def add_conv(self, x):
        return self.same_conv(x, self.pick(2, 3, 4, 6), activation=self.activation())(x)

    def add_padded_conv(self, x):
        pads = [(self.pick(0, 1), self.pick(1, 2)) for _ in range(self.rank)]
        x = self.stock("ZeroPadding{}D")(pads[0] if self.rank == 1 else pads)(x)
        window = self.pick(2, min(3, *x.shape[1:-1])), self.pick(1, 2)
        return self.pick(self.stock("Conv{}D")(4, *window), self.stock("MaxPooling{}D")(*window))(x)

    def add_depthwise(self, x):
        options = {"depth_multiplier": self.pick(1, 1, 2), "activation": self.activation()}
        return self.stock("DepthwiseConv{}D")(self.pick(1, 3), padding="same", **options)(x)

    def add_deconv(self, x):
        options = {"strides": self.pick(1, 2), "padding": self.pick("same", "valid")}
        return self.stock("Conv{}DTranspose")(3, self.pick(2, 3), **options)(x)

    def add_dense(self, x):
        return layers.Dense(self.pick(2, 4), self.activation())(x)

    def add_batch_norm(self, x):
        return layers.BatchNormalization()(x)

    def add_scale(self, x):
        return x * self.pick(-1.5, 0.5) + self.pick(0.0, 1.0)

    def add_activation(self, x):
        prelu = layers.PReLU(shared_axes=list(range(1, self.rank + 1)))
        named = layers.Activation(self.pick("relu", "sigmoid", "tanh", "swish", "hard_swish"))
        return self.pick(layers.ReLU(), layers.LeakyReLU(0.1), prelu, named)(x)

    def add_pool(self, x):
        cls = self.stock(self.pick("MaxPooling{}D", "AveragePooling{}D"))
        return cls(self.pick(2, 3), self.pick(1, 2), "same")(x)

    def add_branches(self, x):
        branches = [self.same_conv(x)(x) for _ in range(self.pick(1, 2, 3))]
        branches += [self.pick(x, layers.BatchNormalization()(x))]
        self.rng.shuffle(branches)
        self.made.append(self.pick(*branches))
        return layers.Add()(branches)

    def add_siblings(self, x):
        conv, activation, size = self.stock("Conv{}D"), self.activation(), self.pick(1, 3)
        convs = [
            conv(n, self.pick(1, size), padding="same", activation=activation) for n in (1, 2, 3)
        ]
        return layers.Concatenate()([layer(x) for layer in convs])

    def add_tied(self, x):
        conv = self.same_conv(x)
        return conv(layers.ReLU()(layers.BatchNormalization()(conv(x))))

    def add_merge(self, x):
        other = self.pick(*(y for y in self.made if y.shape[:-1] == x.shape[:-1]))
        merges = [layers.Add, layers.Multiply, layers.Subtract] * (other.shape == x.shape)
        return self.pick(layers.Concatenate, *merges)()([x, other])

    def add_gate(self, x):
        mean = self.stock("GlobalAveragePooling{}D")(keepdims=True)(x)
        return x * layers.Dense(self.pick(1, x.shape[-1]), "sigmoid")(mean)

    def add_slices(self, x):
        if x.shape[-1] < 3:
            return self.add_siblings(x)
        points = sorted(self.rng.sample(range(1, x.shape[-1]), 2))
        a, b, c = self.own(ll.layers.SliceLayer, slice_point=points)(x)
        parts = self.pick([a, b, c], [b, c], [c, a], [b], [a, self.add_conv(b), c])
        return self.own(ll.layers.ConcatLayer)(parts)

    def add_shuffle(self, x):
        x = self.pick(self.add_siblings, lambda x: layers.Concatenate()([x, x * 2]))(x)
        return self.own(ll.layers.ChannelShuffleLayer)(x)

    def add_recurrent(self, x):
        kind = self.pick(layers.LSTM, layers.GRU, layers.GRU, layers.SimpleRNN)
        options = {"reset_after": self.pick(False, True)} if kind is layers.GRU else {}
        layer = kind(self.pick(2, 4), return_sequences=True, **options)
        layer = self.pick(layer, layer, layers.Bidirectional(layer, self.pick("concat", "sum")))
        if self.rank == 1:
            return layer(x)
        rows = layer(layers.Reshape((x.shape[1], -1))(x))
        return layers.Reshape((x.shape[1], 2, -1))(rows)

    def add_normalization(self, x):
        # With fewer channels, a frame is often so flat that its rounding errors fill the output.
        x = self.add_siblings(x) if x.shape[-1] < 4 else x
        kinds = layers.LayerNormalization, layers.RMSNormalization, layers.UnitNormalization
        return self.pick(*kinds)()(x)

    def add_gated_unit(self, x):
        gate = self.pick(keras.ops.glu, *map(layers.Activation, ("softplus", "hard_sigmoid")))
        return gate(layers.Dense(self.pick(4, 6))(x))

    def add_sequence_layer(self, x):
        if self.rank == 2:
            return layers.TimeDistributed(layers.Conv1D(3, 2, padding="same"))(x)
        return layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=self.pick(False, True))

    def add_transposes(self, x):
        swap = (self.rank + 1, *range(2, self.rank + 1), 1)
        return layers.Permute(swap)(self.add_activation(layers.Permute(swap)(x)))


def random_model(seed, steps=7):
    keras.utils.set_random_seed(seed)
    maker = Maker(seed, rank=1 + (seed % 3 > 0))
    x = inputs = keras.Input((*maker.sizes(5, 6, 9), maker.pick(1, 3, 4)), name="x")
    moves = [getattr(maker, name) for name in dir(maker) if name.startswith("add_")]
    for _ in range(steps):
        maker.made.append(x)
        x = maker.pick(*moves, maker.add_conv, maker.add_batch_norm, maker.add_merge)(x)
    ends = [layers.Flatten(), maker.stock("GlobalMaxPooling{}D")(), layers.Identity()]
    outputs = [layers.Dense(3)(maker.pick(*ends)(x)), maker.pick(*maker.made)]
    model = randomized(keras.Model(inputs, outputs if seed % 4 == 0 else outputs[0]), seed)
    rng = np.random.default_rng(seed)
    for kernel in (weight for weight in model.weights if weight.name == "kernel" and seed % 2):
        is_alive = [rng.random(size) > 0.25 for size in kernel.shape[-2:]]
        kernel.assign(kernel.numpy() * np.where(np.outer(*is_alive), 1, maker.pick(0, 1e-12)))
    return model
