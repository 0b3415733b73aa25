"""Finds what quantized a layer's input, by walking up the Keras graph.

A bias is quantized with the scale of its layer's input, and an input that is quantized already
needs no second observer.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import keras

from lingvo_lite.layers.keras_internals import WiringAwareLayer, origin_of
from lingvo_lite.layers.quantizable import ScaleSource

# Outside training, these return their input.
_PASS_THROUGH = (
    keras.layers.ActivityRegularization,
    keras.layers.AlphaDropout,
    keras.layers.Dropout,
    keras.layers.GaussianDropout,
    keras.layers.GaussianNoise,
    keras.layers.Identity,
    keras.layers.RandomBrightness,
    keras.layers.RandomContrast,
    keras.layers.RandomFlip,
    keras.layers.RandomRotation,
    keras.layers.RandomTranslation,
    keras.layers.RandomZoom,
)

_IS_LINKING = contextvars.ContextVar("is_linking", default=True)


@contextlib.contextmanager
def links_unchanged() -> Iterator[None]:
    """Lets the block call layers on symbolic tensors without their taking note of it."""
    token = _IS_LINKING.set(False)
    try:
        yield
    finally:
        _IS_LINKING.reset(token)


class LinkedLayer(WiringAwareLayer):
    """A layer that takes part in that walk. By default, it neither needs nor gives a scale."""

    def keeps_scale(self) -> bool:
        """Returns whether the output has the quantization parameters of the first input."""
        return False

    def output_source(self) -> ScaleSource | None:
        """Returns what quantizes the first output, if that is a part of this layer."""
        return None

    def link_input(self, source: ScaleSource | None) -> None:
        """Receives what quantizes the input in one of the layer's calls."""

    def on_wiring(self, x: keras.KerasTensor) -> None:
        if _IS_LINKING.get():
            self.link_input(_source_of(x))


def _source_of(x: keras.KerasTensor) -> ScaleSource | None:
    while origin := origin_of(x):
        layer = origin.operation
        is_ours = isinstance(layer, LinkedLayer) and origin.position == 0
        if isinstance(layer, keras.Model) and _runs_its_graph(layer):
            x = layer.outputs[origin.position]
        elif (isinstance(layer, _PASS_THROUGH) and len(origin.inputs) == 1) or (
            is_ours and layer.keeps_scale()
        ):
            x = origin.inputs[0]
        else:
            return layer.output_source() if is_ours else None
    return None


def _runs_its_graph(model: keras.Model) -> bool:
    return type(model).call.__module__.startswith("keras.") and hasattr(model, "outputs")
