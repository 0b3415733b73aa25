"""What an interrupted run needs to go on: its variables and its history, after the last epoch."""

import json
import re
from pathlib import Path

import keras
import numpy as np

from lingvo_lite import files, hyperparams, model_files


class Progress:
    """Reads the checkpoint in `folder`, if a run with these Params has left one.

    It keeps the last weights of every phase, since later phases are made from them and learn from
    them. A phase is known by its first epoch.
    """

    def __init__(self, folder: Path, params: hyperparams.Params) -> None:
        self._path = folder / "checkpoint.npz"
        self._params = re.sub(r"0x[0-9a-f]+", "", params.ToText())
        loaded = model_files.load_arrays(self._path) if self._path.exists() else {}
        self._saved = loaded if isinstance(loaded, dict) else {}
        self.history: dict[str, list[float]] = json.loads(str(self._saved.get("history", "{}")))
        texts = [str(self._saved.get("params")), self._params]
        if self.epochs <= params.epochs:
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

    def restore(
        self, phase: int, model: keras.Model, optimizer: keras.Optimizer | None = None
    ) -> None:
        """Sets the weights of `model`, and for the latest phase the state of its optimizer."""
        variables = _variables(phase, model, optimizer)
        for key, variable in variables.items():
            if getattr(self._saved.get(key), "shape", None) != tuple(variable.shape):
                raise self._misfit("another model")
            variable.assign(self._saved[key])

    def record(self, logs: dict[str, float]) -> None:
        for key, value in logs.items():
            self.history.setdefault(key, []).append(value)

    def save(self, phase: int, model: keras.Model, optimizer: keras.Optimizer) -> None:
        earlier = {key: value for key, value in self._saved.items() if key.startswith("phase")}
        latest = {key: v.numpy() for key, v in _variables(phase, model, optimizer).items()}
        self._saved = earlier | latest
        with files.replacing(self._path) as scratch:
            np.savez(scratch, **self._saved, params=self._params, history=json.dumps(self.history))

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)


def _variables(
    phase: int, model: keras.Model, optimizer: keras.Optimizer | None
) -> dict[str, keras.Variable]:
    left_out = set(map(id, model.metrics_variables))
    owners = {
        f"phase{phase}": [variable for variable in model.variables if id(variable) not in left_out],
        "optimizer": optimizer.variables if optimizer else [],
    }
    return {
        f"{owner}_{index}": variable
        for owner, variables in owners.items()
        for index, variable in enumerate(variables)
    }
