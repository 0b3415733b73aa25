"""The layers of Lingvo's speech models, written with `keras.ops` alone."""
