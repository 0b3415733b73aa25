"""Keeps a keyword spotter's features, labels and detector in its Keras model, for every export."""

import dataclasses
import json
import warnings
from typing import Any

import keras

from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.tracing.tracer import OUTPUT_SUFFIX
from lingvo_lite.layers.base import PlainLayer
from lingvo_lite.layers.keras_internals import sublayers
from lingvo_lite.sound.record import SoundRecord


@keras.saving.register_keras_serializable("lingvo_lite")
class SpotterMark(PlainLayer):
    """Passes a spotter's outputs on, and holds its `SoundRecord` as JSON text."""

    def __init__(self, record: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        try:
            self.record = SoundRecord.from_dict(json.loads(record))
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"Layer {self.name!r} has a damaged record of its features and detector: {error}. "
                "Run its experiment again."
            ) from None

    def settings(self) -> dict[str, Any]:
        return {"record": json.dumps(dataclasses.asdict(self.record))}

    def keeps_scale(self) -> bool:
        return True

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def call(self, inputs: Any) -> Any:
        return inputs


def marked(model: keras.Model, record: SoundRecord) -> keras.Model:
    """Returns a model with the same weights and output, which ends in the mark of `record`."""
    if hasattr(model, "inputs"):
        inputs, outputs, last = model.inputs[0], model.outputs[0], model.layers[-1]
        name = last.name.removesuffix(OUTPUT_SUFFIX)
        if name != last.name and isinstance(last, keras.layers.Identity):
            outputs = last.input  # The mark takes over the naming of the output.
    else:  # A subclassed model has no graph.
        inputs = keras.Input((record.frames, record.features.mel_bins, 1), name="input")
        outputs, name = model(inputs), "output"
    mark = SpotterMark(json.dumps(dataclasses.asdict(record)), name=name + OUTPUT_SUFFIX)
    result = keras.Model(inputs, mark(outputs), name=model.name)
    if hasattr(model, "params"):
        result.params = model.params
    return result


def metadata_of(
    model: keras.Model, batch_size: int | None, stream_frames: int | None
) -> dict[str, object]:
    """Returns what a file of `model` needs to listen, or nothing if `model` is no spotter."""
    marks = [x for x in sublayers(model, recursive=True) if isinstance(x, SpotterMark)]
    if not marks:
        return {}
    record = marks[-1].record
    shapes = [tuple(x.shape[1:]) for x in getattr(model, "inputs", [])]
    if shapes != [(record.frames, record.features.mel_bins, 1)] or not _ends_in(model, marks[-1]):
        cause = "has other inputs or outputs than the spotter in it. Export the spotter itself"
    elif batch_size not in (1, None):
        cause = f"is exported with batch_size={batch_size}. Use batch_size=1"
    else:
        return record.running_every(stream_frames).to_metadata()
    warnings.warn(f"The file will have no net_listen: model {model.name!r} {cause}.", stacklevel=4)
    return {}


def _ends_in(layer: keras.layers.Layer, mark: SpotterMark) -> bool:
    """Quantizing and shrinking keep the mark, and may add layers that round or name the output."""
    if len(getattr(layer, "outputs", [])) != 1:
        return layer is mark
    for inner in reversed(layer.layers):
        if not (isinstance(inner, keras.layers.Identity) or getattr(inner, "is_observer", False)):
            return _ends_in(inner, mark)
    return False
