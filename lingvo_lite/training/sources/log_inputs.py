"""Puts the means and deviations of a sensor log's columns into a model."""

import dataclasses

import keras
import numpy as np

from lingvo_lite.qat.observers import FloatMark
from lingvo_lite.tflite.column_record import ColumnRecord


@dataclasses.dataclass(frozen=True)
class LogInputs:
    """The columns of a window, with their moments in training unless they are to stay raw."""

    names: list[str]
    window: int
    mean: np.ndarray | None = None
    std: np.ndarray | None = None

    def standardizing(self, network: keras.Model) -> keras.Model:
        """Returns a model of raw values, which gives `network` each as `(value - mean) / std`.

        That step stays in float in every file, since no integer scale suits columns in several
        units. The mean goes first and alone, so that a small signal on a large offset survives.
        """
        if self.mean is None or self.std is None:
            return network
        # A subclassed model declares no input.
        declared = getattr(network, "inputs", None)
        shape = declared[0].shape[1:] if declared else (self.window, len(self.names))
        x = inputs = keras.Input(shape, name="window")
        steps = {"column_means": (1.0, -self.mean), "column_stds": (1 / self.std, 0.0)}
        for name, constants in steps.items():
            scale, offset = (np.asarray(constant).tolist() for constant in constants)
            x = keras.layers.Rescaling(scale, offset, name=name, dtype="float32")(x)
            x = FloatMark(name=f"{name}_float", dtype="float32")(x)
        return keras.Model(inputs, network(x), name=f"{network.name}_of_raw_values")

    def to_metadata(self) -> dict[str, object]:
        return ColumnRecord(self.names, is_standardized=self.mean is not None).to_metadata()
