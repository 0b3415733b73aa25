"""Runs a file against the Keras model that it came from."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph
from lingvo_lite.graph.opaque import inference_arguments
from lingvo_lite.graph.samples import Samples, random_batch
from lingvo_lite.interface import Batch
from lingvo_lite.report.errors import Error
from lingvo_lite.runtime import independence
from lingvo_lite.runtime.runner import LoadedFile

CHECKED_ROWS = 32


class Reference:
    """Inputs that fit the file, and what the Keras model makes of them."""

    def __init__(
        self,
        model: keras.Model,
        graph: Graph,
        shapes: Sequence[ops.Shape],
        samples: Samples,
        reach: int = 0,
    ) -> None:
        """Where noise may have any length, it gets `reach` more positions."""
        self._model, self._graph, self._open_size = model, graph, 64 + reach
        self.has_independent_rows = False
        if all(shape[:1] in ((1,), (None,)) for shape in shapes):
            # One call on many rows is quicker, and shows whether they interact.
            try:
                self._prepare([(None, *shape[1:]) for shape in shapes], samples)
            except (ValueError, tf.errors.OpError):
                self.has_independent_rows = False
            if self.has_independent_rows:
                return
        try:
            self._prepare(shapes, samples)
        except tf.errors.OpError as error:
            cause = error.message.strip().partition("\n\nArguments received")[0]
            raise ValueError(
                f"Keras cannot run model {model.name!r} on this machine, so its file cannot be "
                f"checked: {cause}\nMend that layer. If TensorFlow lacks a CPU kernel for it, "
                "set TF_ENABLE_ONEDNN_OPTS=1."
            ) from None

    def _prepare(self, shapes: Sequence[ops.Shape], samples: Samples) -> None:
        self.inputs = samples.batches(shapes, CHECKED_ROWS) or [
            random_batch(self._graph, shapes, self._open_size)
        ]
        self.outputs = [self._run(batch) for batch in self.inputs]
        if not samples and not all(np.isfinite(y).all() for y in self.outputs[0]):
            self.inputs = [random_batch(self._graph, shapes, self._open_size, positive=True)]
            self.outputs = [self._run(self.inputs[0])]
        batch, outputs = self.inputs[0], self.outputs[0]
        if shapes[0][:1] == (None,) and len(batch[0]) == 1:
            batch = [np.concatenate([x, x]) for x in batch]
            outputs = self._run(batch)
        if batch[0].shape[:1] > (1,):
            self.has_independent_rows = independence.are_independent(self._run, batch, outputs)

    def _run(self, batch: Batch) -> Batch:
        inputs = self._graph.input_interface.pack(map(tf.constant, batch))
        with keras.StatelessScope():
            outputs = self._model(inputs, **inference_arguments(self._model))
        return [np.asarray(y) for y in self._graph.output_interface.flatten(outputs)]

    def trials(self, loaded: LoadedFile, count: int) -> list[tuple[Batch, Batch]]:
        """Returns the inputs and outputs of up to `count` single runs of the file."""
        sizes = [port.shape[0] if port.shape else None for port in loaded.inputs]
        runs = [
            [x[start : start + n] if n else x for x, n in zip(batch, sizes, strict=True)]
            for batch in self.inputs
            for start in range(0, len(batch[0]) if sizes[0] else 1, sizes[0] or 1)
        ]
        return [(inputs, loaded.run_once(inputs)) for inputs in runs[:count]]

    def errors(self, loaded: LoadedFile) -> dict[str, Error]:
        """Returns the file's error on each output."""
        results = [loaded.run(batch) for batch in self.inputs]
        errors = {}
        for position, port in enumerate(loaded.outputs):
            got, want = ([batch[position] for batch in side] for side in (results, self.outputs))
            if [y.shape for y in got] != [y.shape for y in want]:
                raise ValueError(
                    f"Output {port.name!r} has shape {got[0].shape} in the file and "
                    f"{want[0].shape} in the model, so no file was written."
                )
            step = port.quant.scale if port.quant else None
            errors[port.name] = Error.between(joined(got), joined(want), step)
        return errors


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])
