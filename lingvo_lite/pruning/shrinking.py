"""The way from a trained model to a narrower one that keeps a budget."""

import warnings

import keras

from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler import passes
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.evaluate.sampling import gather
from lingvo_lite.compiler.rewrites.cancel_layouts import cancel_layouts
from lingvo_lite.compiler.rewrites.cancel_slices import cancel_slices
from lingvo_lite.compiler.tracing import masks, tracer
from lingvo_lite.compiler.tracing.float32_policy import float32_compute
from lingvo_lite.compiler.tracing.inference import for_inference
from lingvo_lite.ops.fake_quant import rounding
from lingvo_lite.pruning import changes
from lingvo_lite.pruning.budget import Budget
from lingvo_lite.pruning.search import Search, exact_cost
from lingvo_lite.qat.lost_rules import lost_training_rules
from lingvo_lite.qat.trainable import float_model

_UNSEEN_SHARE, _MOST_UNSEEN = 0.1, 100


@masks.ending_quietly()
def shrink(
    model: keras.Model,
    samples: object,
    *,
    macs: int | None = None,
    cycles: int | None = None,
    flash_bytes: int | None = None,
    ram_bytes: int | None = None,
    cpu: str | None = None,
    optimize: str = "speed",
    stream_frames: int | None = None,
) -> keras.Model:
    """Returns a copy of `model` with fewer channels, and prints each layer's width.

    The weights are fitted again on the samples, so the copy works without training. Training
    improves it further. It is a Functional model in float32, without nested models, and has the
    same inputs and outputs. A convolution or dense layer keeps its name, and the batch norm after
    it becomes part of it. `model` is not changed.

    Args:
        model: Any trained Keras 3 model.
        samples: Real inputs, as for `model.predict`, without labels. At most 1024 are used.
        macs: The most multiply-accumulates for one example.
        cycles: The most estimated cycles for one run of the generated C on `cpu`, as `bench` gives
            them. This needs QEMU and a compiler for Arm.
        flash_bytes: The most flash for the generated C of the int8 file.
        ram_bytes: The most RAM for that C, with its stack, its inputs and its outputs.
        cpu: The processor that the C is for, as in `generate_c`.
        optimize: "speed", "ram" or "fastest", as in `generate_c`.
        stream_frames: If given, the limits apply to a streaming step with this many frames.

    Raises:
        ValueError: If the budget cannot be met. The message gives the least that can be reached.
    """
    budget = Budget(macs, flash_bytes, ram_bytes, cpu, optimize, stream_frames, cycles)
    tracer.require_model(model)
    given = gather(samples)
    if not given:
        raise UserError("`samples` is empty. Give a few hundred real inputs of the model.")
    with float32_compute(model), rounding(False):
        graph = tracer.trace(model, given[0], for_training=True)
        for note in lost_training_rules(model, graph):
            warnings.warn(note, stacklevel=3)
        passes.run(graph, [(cancel_layouts, cancel_slices)])
        real = Samples(given, graph)
        before = budget.measure(for_inference(graph), real, is_rough=True)
        before = before if budget.exceeded(before) else exact_cost(graph, budget, real)
        if not budget.exceeded(before):
            print(changes.table(graph, graph, before, before), "The model fits as it is.", sep="\n")
            return float_model(graph)
        fitting, unseen = real.split(_UNSEEN_SHARE, _MOST_UNSEEN)
        narrow, after = Search(graph, budget, real, fitting).run()
        grades = changes.grades(graph, narrow, unseen)
        print(changes.table(graph, narrow, before, after), *grades, sep="\n")
        return float_model(narrow)
