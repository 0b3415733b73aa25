"""The one place that uses private parts of Keras."""

import keras


def sublayers(layer: keras.layers.Layer, recursive: bool = False) -> list[keras.layers.Layer]:
    """Returns the layers inside `layer`. Keras lists them publicly only for models."""
    return list(layer._flatten_layers(include_self=False, recursive=recursive))
