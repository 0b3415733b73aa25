"""The phases that follow an experiment's float epochs."""

from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from lingvo_lite import hyperparams
from lingvo_lite.qat import trainable
from lingvo_lite.training.budget import Budget
from lingvo_lite.training.loop import distribution
from lingvo_lite.training.loop.distillation import Teacher
from lingvo_lite.training.loop.trainer import Phase


def after_float(
    p: hyperparams.Params,
    unpruned: keras.Model,
    samples: Sequence[object],
    limits: Mapping[str, int],
    strategy: tf.distribute.Strategy,
) -> list[Phase]:
    """Returns the phases that the experiment's budget and `qat` ask for.

    Fine-tuning shrinks `unpruned` to `limits` once it is trained, and has it teach the result.
    """
    budget, qat, found = p.budget, p.qat, []

    def shrink(model: keras.Model) -> keras.Model:
        small = Budget(budget).shrink(model, samples, limits, p.stream_frames)
        return distribution.replicated(strategy, small)

    def quantize(model: keras.Model) -> keras.Model:
        settings = {key: value for key, value in qat.qdomain.IterParams() if key != "cls"}
        with strategy.scope():
            return trainable.quantize(model, iter(samples), **settings)

    if limits:
        weight = budget.teacher_weight
        teacher = Teacher(unpruned, weight, budget.temperature) if weight else None
        rate = p.learning_rate if budget.learning_rate is None else budget.learning_rate
        found.append(Phase("fine-tuning", budget.epochs or p.epochs, rate, shrink, teacher))
    if qat.epochs:
        # Until the delay is over, the model computes in float and would always look best.
        delay = qat.qdomain.delay_start_steps
        found.append(
            Phase("quantization-aware", qat.epochs, qat.learning_rate, quantize, None, delay)
        )
    return found
