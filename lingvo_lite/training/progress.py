"""What an interrupted run needs to go on: its variables and its history, after the last epoch."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from lingvo_lite import files, hyperparams, model_files
from lingvo_lite.report.curves import PhaseRecord
from lingvo_lite.training import callbacks


class Progress:
    """Reads the checkpoint in `folder`, if a run with these Params has left one.

    It keeps the last weights of every phase, since later phases are made from them and learn from
    them. The other arrays are those of the latest phase.
    """

    def __init__(self, folder: Path, params: hyperparams.Params) -> None:
        self._path = folder / "checkpoint.npz"
        self._params = re.sub(r"0x[0-9a-f]+", "", callbacks.as_text(params))
        loaded = model_files.load_arrays(self._path) if self._path.exists() else {}
        self._saved = loaded if isinstance(loaded, dict) else {}
        self.history: dict[str, list[float]] = json.loads(str(self._saved.get("history", "{}")))
        records = json.loads(str(self._saved.get("records", "[]")))
        self.phases = [PhaseRecord(**record) for record in records]
        texts = [str(self._saved.get("params")), self._params]
        if len(self.phases) <= 1:
            # A budget that shrinking refused can be raised without repeating the float epochs.
            texts = [re.sub(r"(?m)^budget\..*\n", "", text) for text in texts]
        if self._saved and texts[0] != texts[1]:
            raise self._misfit("other Params")

    def _misfit(self, cause: str) -> ValueError:
        return ValueError(
            f"'{self._path}' is from an interrupted run with {cause}. Delete it to start anew, "
            "or choose another folder."
        )

    @property
    def epochs(self) -> int:
        return len(self.history.get("loss", []))

    @property
    def best_weights(self) -> list[np.ndarray]:
        return list(self._group("best").values())

    @property
    def callback_state(self) -> dict[str, np.ndarray]:
        return self._group("callback")

    def _group(self, name: str) -> dict[str, np.ndarray]:
        prefix = f"{name}_"
        return {k.removeprefix(prefix): v for k, v in self._saved.items() if k.startswith(prefix)}

    def restore(self, phase: int, model: keras.Model) -> None:
        """Sets the weights of `model`, and for the latest phase the state of its optimizer."""
        for key, variable in self._variables(phase, model).items():
            if getattr(self._saved.get(key), "shape", None) != tuple(variable.shape):
                raise self._misfit("another model")
            variable.assign(self._saved[key])

    def record(self, logs: Mapping[str, float]) -> None:
        """Adds an epoch to the latest phase."""
        for key, value in logs.items():
            self.history.setdefault(key, []).append(value)
        self.phases[-1].stop = self.epochs

    def save(
        self,
        model: keras.Model,
        best_weights: Sequence[np.ndarray],
        callback_state: Mapping[str, np.ndarray],
    ) -> None:
        """Writes the checkpoint, with `model` as that of the latest phase."""
        saved = {key: value for key, value in self._saved.items() if key.startswith("phase")}
        saved |= {k: v.numpy() for k, v in self._variables(len(self.phases) - 1, model).items()}
        saved |= {f"best_{index}": weight for index, weight in enumerate(best_weights)}
        saved |= {f"callback_{key}": value for key, value in callback_state.items()}
        self._saved = saved
        records = json.dumps(list(map(dataclasses.asdict, self.phases)))
        texts = {"params": self._params, "history": json.dumps(self.history), "records": records}
        entries: dict[str, Any] = saved | texts
        with files.replacing(self._path) as scratch:
            np.savez(scratch, **entries)

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)

    def _variables(self, phase: int, model: keras.Model) -> dict[str, keras.Variable]:
        left_out = set(map(id, model.metrics_variables))
        owners = {
            f"phase{phase}": [v for v in model.variables if id(v) not in left_out],
            "optimizer": model.optimizer.variables if phase == len(self.phases) - 1 else [],
        }
        return {
            f"{owner}_{index}": variable
            for owner, variables in owners.items()
            for index, variable in enumerate(variables)
        }
