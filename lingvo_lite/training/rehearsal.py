"""Takes the untrained model through all that follows training, to find a refusal early."""

import contextlib
import io
import math
import warnings
from collections.abc import Sequence

import keras

from lingvo_lite.ops.fake_quant import rounding
from lingvo_lite.training.loop.batch_norms import BatchNorms
from lingvo_lite.training.loop.trainer import Phase
from lingvo_lite.training.results import ResultWriter

_EXAMPLES = 32


def rehearse(network: keras.Model, phases: Sequence[Phase], writer: ResultWriter) -> None:
    """Raises the ValueError that preparing a phase or the export would. `network` is unchanged."""
    samples = writer.samples[: math.ceil(_EXAMPLES / writer.params.batch_size)]
    weights = network.get_weights()
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")  # They would be about weights that nobody will use.
        # With its starting statistics, the activations of a deep network fade to nothing.
        with rounding(False):
            BatchNorms(network).estimate([inputs for inputs, _ in samples])
        prepared = network
        for phase in phases:
            prepared = phase.prepare(prepared)
        writer.try_out(writer.task.completed(prepared), samples)
    network.set_weights(weights)
