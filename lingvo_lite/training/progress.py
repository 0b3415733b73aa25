"""What an interrupted run needs to go on: its variables and its history, after the last epoch."""

import json
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np

from lingvo_lite import files, hyperparams, model_files


class Progress:
    """Reads the checkpoint in `folder`, if a run with these Params has left one."""

    def __init__(self, folder: Path, params: hyperparams.Params) -> None:
        self._path = folder / "checkpoint.npz"
        self._params = re.sub(r"0x[0-9a-f]+", "", params.ToText())
        loaded = model_files.load_arrays(self._path) if self._path.exists() else {}
        self._saved = loaded if isinstance(loaded, dict) else {}
        if self._saved and self._saved.get("params") != self._params:
            raise self._misfit("other Params")
        self.history: dict[str, list[float]] = json.loads(str(self._saved.get("history", "{}")))

    def _misfit(self, cause: str) -> ValueError:
        return ValueError(
            f"'{self._path}' is from an interrupted run with {cause}. Delete it to start anew, "
            "or choose another folder."
        )

    @property
    def epochs(self) -> int:
        return len(self.history.get("loss", []))

    def restore(self, model: keras.Model) -> None:
        variables = _variables(model)
        values = [self._saved.get(f"arr_{index}") for index in range(len(variables))]
        if [getattr(value, "shape", None) for value in values] != [
            tuple(variable.shape) for variable in variables
        ]:
            raise self._misfit("another model")
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def record(self, logs: dict[str, float]) -> None:
        for key, value in logs.items():
            self.history.setdefault(key, []).append(value)

    def save(self, model: keras.Model) -> None:
        values = [variable.numpy() for variable in _variables(model)]
        with files.replacing(self._path) as scratch:
            np.savez(scratch, *values, params=self._params, history=json.dumps(self.history))

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)


def _variables(model: keras.Model) -> list[Any]:
    left_out = set(map(id, model.metrics_variables))
    return [v for v in model.variables if id(v) not in left_out] + model.optimizer.variables
