"""Trains a classifier, exports it, and measures the file."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite import files, hyperparams, model_files
from lingvo_lite.exporting.options import Options
from lingvo_lite.hyperparams.checks import Checked
from lingvo_lite.layers.keras_internals import sublayers
from lingvo_lite.quant import float_layers
from lingvo_lite.quant.qdomain import QDomain
from lingvo_lite.training import distribution, phases
from lingvo_lite.training.budget import Budget, tightened
from lingvo_lite.training.data import Data, Splits
from lingvo_lite.training.delivery import Delivery, Result
from lingvo_lite.training.progress import Progress
from lingvo_lite.training.trainer import Phase, Trainer

_SAMPLES = 512
_ATTEMPTS_TO_FIT = 3


def _builds(value: object, base: type) -> bool:
    """Whether `value` is the Params of `base` or of a subclass."""
    cls = value.cls if isinstance(value, hyperparams.Params) and "cls" in value else None
    return isinstance(cls, type) and issubclass(cls, base)


def _excess(result: Result | None, limits: int, strategy: tf.distribute.Strategy) -> list[int]:
    """Tells every worker by how much the chief's file passes each of its limits."""
    own = result.usage.excess if result and result.usage else [0] * limits
    return list(map(int, distribution.from_chief(strategy, np.array(own)))) if limits else []


class Experiment(Checked):
    """A classifier, trained by AdamW with a learning rate that warms up and then decays."""

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("data", None, "Params of a data source, such as ImageFolder.")
        p.Define(
            "model",
            None,
            "A Params tree that gives logits. An input_shape or a last num_output of None follows "
            "the data. Or a function from (input_shape, num_classes) to a Keras model.",
        )
        p.Define("epochs", 10, "Passes over the training examples.")
        p.Define("batch_size", 64, "Examples in a training step.")
        p.Define("learning_rate", 0.005, "The peak, reached after a tenth of the training steps.")
        p.Define("weight_decay", 0.01, "The weight decay of AdamW.")
        p.Define("seed", 0, "Seeds the initial weights and the order of the examples.")
        p.Define("precision", "int8", "The precision of the TFLite file, as in ll.export.")
        p.Define("target", "litert", "The runtime that the file is for, and measured on.")
        p.Define("stream_frames", None, "Export a streaming model that takes this many frames.")
        p.Define("budget", Budget.Params(), "Limits to shrink to, after the float epochs.")
        qat = hyperparams.Params()
        qat.Define("epochs", 0, "Quantization-aware passes, after all others.")
        qat.Define("learning_rate", 0.0005, "The peak learning rate in that phase.")
        qat.Define("qdomain", QDomain.Params(), "How the model is quantized.")
        p.Define("qat", qat, "Quantization-aware training.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        self.params = params
        self._require_count("epochs")
        self._require_count("batch_size")
        self._require_count("seed", 0)
        self._require_number("learning_rate", 0, 10)
        self._require_number("weight_decay", 0, 10)
        Options(params.precision, target=params.target, stream_frames=params.stream_frames)
        self._require_count("qat.epochs", 0)
        self._require_number("qat.learning_rate", 0, 10)
        is_domain = _builds(params.qat.qdomain, QDomain)
        self._require(is_domain, "qat.qdomain", "must be Params, such as ll.QDomain.Params().")
        QDomain(params.qat.qdomain)
        rule = "makes qat.epochs pointless. Use 'int8', or set qat.epochs=0."
        self._require(params.precision == "int8" or not params.qat.epochs, "precision", rule)
        rule = "must stay Params. Set its fields, as in budget.flash_bytes=16000."
        self._require(_builds(params.budget, Budget), "budget", rule)
        self._budget = Budget(params.budget)
        rule = "must be 'int8' for a budget of flash or RAM. Use that, or limit budget.macs."
        self._require(params.precision == "int8" or not self._budget.limits_c, "precision", rule)
        is_source = _builds(params.data, Data)
        self._require(is_source, "data", "must be Params, such as ll.training.Npz.Params().")
        self._data: Data = params.data.Instantiate()

    def run(
        self, folder: files.PathLike, strategy: tf.distribute.Strategy | None = None
    ) -> Result | None:
        """Writes `model.keras`, `model.tflite`, `params.txt` and `labels.txt` into `folder`.

        If a run was interrupted in that folder, this one resumes after its last whole epoch.

        Args:
            folder: Where the files go. Only the chief of several workers writes.
            strategy: For several devices or machines. By default, the current one.

        Returns:
            The result, or None on a worker that is not the chief.

        Raises:
            ValueError: For a mistake in the Params or the data, or a file over its budget.
        """
        p, folder = self.params, Path(folder)
        strategy = strategy or tf.distribute.get_strategy()
        keras.utils.set_random_seed(p.seed)
        splits = self._data.load(p.seed)
        samples = list(splits.train.take(_SAMPLES).batch(p.batch_size).as_numpy_iterator())
        if distribution.is_chief(strategy):
            files.require_writable(folder / "model.keras")
        progress = Progress(folder, p)
        with strategy.scope():
            unpruned = self._make_model(splits)
        names = [layer.name for layer in sublayers(unpruned, recursive=True)]
        float_layers.require_names(p.qat.qdomain.float_layers, names)
        trainer = Trainer(p, self._data, splits, strategy, progress)
        delivery = Delivery(p, folder, self._data, splits, samples)
        deliver = functools.partial(delivery.deliver, history=progress.history)
        result = self._train_to_fit(trainer, unpruned, samples, strategy, deliver)
        if result:
            progress.finish()
        if result and result.usage and any(result.usage.excess):
            self._fail(
                f"'{result.report.path}' is over its budget after {_ATTEMPTS_TO_FIT} attempts. "
                f"It takes {result.usage}. Raise the budget, or start from a smaller model."
            )
        return result

    def _train_to_fit(
        self,
        trainer: Trainer,
        unpruned: keras.Model,
        samples: list[Any],
        strategy: tf.distribute.Strategy,
        deliver: Callable[[keras.Model], Result],
    ) -> Result | None:
        """Runs all phases, and those after the float one again while the file is too large.

        Training can enlarge the C, as when it revives a channel that was constant.
        """
        p, limits, result = self.params, self._budget.limits, None
        plan = [Phase("float", p.epochs, p.learning_rate)]
        for _ in range(_ATTEMPTS_TO_FIT):
            if result:
                print(f"After training, the file takes {result.usage}. Shrinking further.")
            if limits:
                plan.append(phases.fine_tuning(p, unpruned, samples, limits, strategy))
            if p.qat.epochs:
                plan.append(phases.quantization_aware(p, samples, strategy))
            model = trainer.run(unpruned, plan)
            result = deliver(model) if distribution.is_chief(strategy) else None
            excess = _excess(result, len(limits), strategy)
            if not any(excess):
                break
            plan, limits = [], tightened(limits, excess)
        return result

    def _make_model(self, splits: Splits) -> keras.Model:
        given, shape, classes = self.params.model, splits.input_shape, len(splits.classes)
        if isinstance(given, hyperparams.Params) and "input_shape" in given:
            tree = given.Copy().Set(input_shape=given.input_shape or shape)
            layers = tree.layers if "layers" in tree else []
            holds = isinstance(layers, list | tuple) and all(_builds(x, object) for x in layers)
            self._require(holds, "model", "must have a list of layers' Params as its `layers`.")
            last = layers[-1] if layers else tree
            if "num_output" in last and not last.num_output:
                last.num_output = classes
            model = tree.Instantiate()
        else:
            is_function = callable(given) and hasattr(given, "__code__")
            self._require(
                is_function, "model", "must be a Params tree of ll.models, or a function."
            )
            model = model_files.blaming(given.__code__.co_filename, given, shape, classes)
        declared = getattr(model, "input_shape", (None, *shape))[1:]
        if len(declared) != len(shape) or any(
            a not in (b, None) for a, b in zip(declared, shape, strict=True)
        ):
            self._fail(f"the model takes {declared}, but the data has {shape}. Make them agree.")
        logits = model(next(iter(splits.test.batch(1)))[0])
        if tuple(logits.shape) != (1, classes):
            self._fail(
                f"the model gives {tuple(logits.shape[1:])} for an example, but the data has "
                f"{classes} classes. End it with that many logits."
            )
        return model
