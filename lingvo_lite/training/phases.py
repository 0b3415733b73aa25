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
    """Returns the phases that the experiment's budget and `qat` ask for."""
    found = [fine_tuning(p, unpruned, samples, limits, strategy)] if limits else []
    if p.qat.epochs:
        found.append(quantization_aware(p, samples, strategy))
    return found


def fine_tuning(
    p: hyperparams.Params,
    unpruned: keras.Model,
    samples: Sequence[object],
    limits: Mapping[str, int],
    strategy: tf.distribute.Strategy,
) -> Phase:
    """Shrinks `unpruned` to `limits` once it is trained, and has it teach the result."""
    own = p.budget

    def shrink(model: keras.Model) -> keras.Model:
        small = Budget(own).shrink(model, samples, limits, p.stream_frames)
        return distribution.replicated(strategy, small)

    teacher = Teacher(unpruned, own.teacher_weight, own.temperature) if own.teacher_weight else None
    rate = p.learning_rate if own.learning_rate is None else own.learning_rate
    return Phase("fine-tuning", own.epochs or p.epochs, rate, shrink, teacher)


def quantization_aware(
    p: hyperparams.Params, samples: Sequence[object], strategy: tf.distribute.Strategy
) -> Phase:
    settings = {key: value for key, value in p.qat.qdomain.IterParams() if key != "cls"}

    def quantize(model: keras.Model) -> keras.Model:
        with strategy.scope():
            return trainable.quantize(model, iter(samples), **settings)

    # Until the delay is over, the model computes in float and would always look best.
    delay = p.qat.qdomain.delay_start_steps
    return Phase(
        "quantization-aware", p.qat.epochs, p.qat.learning_rate, quantize, unjudged_steps=delay
    )
