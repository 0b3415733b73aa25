"""Trains a classifier, exports it, and measures the file."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite import files, hyperparams, model_files
from lingvo_lite.exporting import export
from lingvo_lite.exporting.options import Options
from lingvo_lite.hyperparams.checks import Checked
from lingvo_lite.layers.keras_internals import sublayers
from lingvo_lite.quant import float_layers, trainable
from lingvo_lite.quant.qdomain import QDomain
from lingvo_lite.report.export import Report
from lingvo_lite.runtime.runner import Runner
from lingvo_lite.runtime.streams import Stream
from lingvo_lite.training import distribution
from lingvo_lite.training.data import Data, Splits
from lingvo_lite.training.progress import Progress
from lingvo_lite.training.trainer import Trainer, hits

_SAMPLES = 512


@dataclasses.dataclass(frozen=True)
class Result:
    """What `Experiment.run` made. Both accuracies are on the test examples."""

    model: keras.Model
    report: Report
    model_accuracy: float
    file_accuracy: float
    test_size: int
    history: dict[str, list[float]]


def _builds(value: object, base: type) -> bool:
    """Whether `value` is the Params of `base` or of a subclass."""
    cls = value.cls if isinstance(value, hyperparams.Params) and "cls" in value else None
    return isinstance(cls, type) and issubclass(cls, base)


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
        qat = hyperparams.Params()
        qat.Define("epochs", 0, "Quantization-aware passes, after the float ones.")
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
        """
        p, folder = self.params, Path(folder)
        strategy = strategy or tf.distribute.get_strategy()
        keras.utils.set_random_seed(p.seed)
        splits = self._data.load(p.seed)
        samples = list(splits.train.take(_SAMPLES).batch(p.batch_size).as_numpy_iterator())
        if distribution.is_chief(strategy):
            files.require_writable(folder / "model.keras")
        progress = Progress(folder, p)
        model = self._train(splits, samples, strategy, progress)
        if not distribution.is_chief(strategy):
            return None
        with files.replacing(folder / "model.keras") as scratch:
            model.save(scratch)
        files.write(folder / "params.txt", p.ToText())
        files.write(folder / "labels.txt", "".join(f"{name}\n" for name in splits.classes))
        options = {"target": p.target, "stream_frames": p.stream_frames}
        report = export.export(
            model, folder / "model.tflite", p.precision, iter(samples), **options
        )
        progress.finish()
        correct, history = hits(self._classifier(report.path), splits.test), progress.history
        report = dataclasses.replace(report, _history=history)
        return Result(
            model, report, history["val_accuracy"][-1], float(correct.mean()), len(correct), history
        )

    def _train(
        self,
        splits: Splits,
        samples: list[Any],
        strategy: tf.distribute.Strategy,
        progress: Progress,
    ) -> keras.Model:
        p = self.params
        with strategy.scope():
            model = self._make_model(splits)
        settings = {key: value for key, value in p.qat.qdomain.IterParams() if key != "cls"}
        names = [layer.name for layer in sublayers(model, recursive=True)]
        float_layers.require_names(settings["float_layers"], names)
        trainer = Trainer(p, self._data, splits, strategy, progress)
        trainer.train(model, p, first_epoch=0)
        if p.qat.epochs:
            with strategy.scope():
                model = trainable.quantize(model, iter(samples), **settings)
            trainer.train(model, p.qat, first_epoch=p.epochs)
        return model

    def _classifier(self, path: str) -> Any:
        frames, runtime = self.params.stream_frames, self.params.target
        if not frames:
            return Runner(path, runtime)
        stream = Stream(path, runtime)

        def classify(clip: np.ndarray) -> np.ndarray:
            stream.reset()
            lead = [(-len(clip) % frames, 0)] + [(0, 0)] * (clip.ndim - 1)
            return np.asarray(stream(np.pad(clip, lead, "edge")[None])[0, -1])

        return lambda clips: np.stack(list(map(classify, clips)))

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
