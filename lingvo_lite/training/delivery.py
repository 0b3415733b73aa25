"""Ends a run: writes its files, exports the trained model, and measures the TFLite file."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from lingvo_lite import files, hyperparams
from lingvo_lite.exporting import export
from lingvo_lite.report.export import Report
from lingvo_lite.report.sections import Section
from lingvo_lite.runtime.runner import Runner
from lingvo_lite.runtime.streams import Stream
from lingvo_lite.training.budget import Budget, Usage
from lingvo_lite.training.data import Data, Splits
from lingvo_lite.training.trainer import hits


@dataclasses.dataclass(frozen=True)
class Result:
    """What `Experiment.run` made. Both accuracies are on the test examples.

    `usage` is what the file takes of the budget, if there is one.
    """

    model: keras.Model
    report: Report
    model_accuracy: float
    file_accuracy: float
    test_size: int
    history: dict[str, list[float]]
    usage: Usage | None = None


@dataclasses.dataclass(frozen=True)
class Delivery:
    """Makes the files in `folder` from a trained model. `samples` calibrate and check the file."""

    params: hyperparams.Params
    folder: Path
    data: Data
    splits: Splits
    samples: Sequence[Any]

    def deliver(self, model: keras.Model, history: dict[str, list[float]]) -> Result:
        """Writes the run's files, and measures the TFLite file."""
        self._write_sources(model)
        report = self._export(model)
        correct = hits(self._predictor(report.path), self.splits.test)
        # The command prints these, and the page shows them.
        sections: list[Section] = []
        budget = Budget(self.params.budget)
        return Result(
            model,
            dataclasses.replace(report, _history=history, _sections=sections),
            model_accuracy=history["val_accuracy"][-1],
            file_accuracy=float(correct.mean()),
            test_size=len(correct),
            history=history,
            usage=budget.usage(report.path) if budget.limits else None,
        )

    def _write_sources(self, model: keras.Model) -> None:
        with files.replacing(self.folder / "model.keras") as scratch:
            model.save(scratch)
        files.write(self.folder / "params.txt", self.params.ToText())
        names = self.splits.classes
        files.write(self.folder / "labels.txt", "".join(f"{name}\n" for name in names))

    def _export(self, model: keras.Model) -> Report:
        p = self.params
        return export.export(
            model,
            self.folder / "model.tflite",
            p.precision,
            iter(self.samples),
            target=p.target,
            stream_frames=p.stream_frames,
        )

    def _predictor(self, path: str) -> Callable[[Any], Any]:
        """Returns a function from a batch to the file's outputs. A stream gives its last."""
        frames, runtime = self.params.stream_frames, self.params.target
        if not frames:
            return Runner(path, runtime)
        stream = Stream(path, runtime)

        def predict(clip: np.ndarray) -> np.ndarray:
            stream.reset()
            lead = [(-len(clip) % frames, 0)] + [(0, 0)] * (clip.ndim - 1)
            return np.asarray(stream(np.pad(clip, lead, "edge")[None])[0, -1])

        return lambda clips: np.stack(list(map(predict, clips)))
