"""An engine that lives in the worker process, so that a hang or a crash is only an error."""

import functools
import itertools
import re
import weakref
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from lingvo_lite.runtime.engine import Engine
from lingvo_lite.runtime.worker import WORKER, JobFailed
from lingvo_lite.tflite.flatbuffer import ModelFile

T = TypeVar("T")

_CONTROL_FLOW = ("WHILE", "IF", "STABLEHLO_WHILE")
SECONDS_TO_LOAD = 20.0
"""Added to the time limit of a job that may be the first to import its runtime."""

_keys = itertools.count()
_dropped_keys: list[int] = []
_engines_in_worker: dict[int, Engine] = {}


class Timeout(ValueError):
    """A run of a file did not end within its time limit."""


def layer_of(file: ModelFile, tensor: int) -> str:
    """Returns the layer that computes a tensor, which is named `<layer>` or `<layer>:<n>`."""
    return re.sub(r":\d+$", "", file.name(tensor))


def control_flow_layers(file: ModelFile) -> list[str]:
    """Returns the layers whose ops run a subgraph. Only those can loop without end."""
    operators = [op for op in file.operators if file.op_name(op) in _CONTROL_FLOW]
    return [layer_of(file, op.outputs[0]) if op.outputs else "" for op in operators]


class Isolated(Engine):
    """Forwards each call to the engine that `make` builds in the worker process."""

    def __init__(
        self, make: Callable[[], Engine], file: ModelFile, runtime: str, time_limit: float
    ) -> None:
        self._make, self._file, self._runtime, self._time_limit = make, file, runtime, time_limit
        self._key = next(_keys)
        self._last_inputs: Sequence[np.ndarray] | None = None
        weakref.finalize(self, _dropped_keys.append, self._key)
        self._load()

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs = self._forward(functools.partial(_run, inputs), replays=False)
        self._last_inputs = inputs
        return outputs

    def invoke(self) -> None:
        self._forward(_invoke)

    def mean_ms(self, seconds: float) -> float:
        return self._forward(functools.partial(_mean_ms, seconds), extra_seconds=seconds)

    def tensor(self, index: int) -> np.ndarray:
        return self._forward(functools.partial(_tensor, index))

    def _load(self) -> None:
        dropped = [_dropped_keys.pop() for _ in range(len(_dropped_keys))]
        self._ask(SECONDS_TO_LOAD, _load, self._key, self._make, dropped)

    def _forward(
        self, action: Callable[[Engine], T], replays: bool = True, extra_seconds: float = 0
    ) -> T:
        """Returns `action(engine)`. If the worker was replaced, the file is loaded again first."""
        while not (results := self._ask(extra_seconds, _apply, self._key, action)):
            last_inputs, self._last_inputs = self._last_inputs, None
            if last_inputs is not None and self._has_variables():
                raise ValueError(
                    f"{self._file.source} lost the state in its variables, because the process "
                    "that ran it was ended. Feed its inputs again from the start."
                )
            self._load()
            if replays and last_inputs is not None:
                self(last_inputs)
        return results[0]

    def _has_variables(self) -> bool:
        names = map(self._file.op_name, self._file.operators)
        return "VAR_HANDLE" in names or any(x.isVariable for x in self._file.main.tensors)

    def _ask(self, extra_seconds: float, job: Callable[..., T], *arguments: object) -> T:
        try:
            return WORKER.run(self._time_limit + extra_seconds, job, *arguments)[0]
        except JobFailed as failure:
            raise self._explain(failure) from None

    def _explain(self, failure: JobFailed) -> ValueError:
        if failure.timed_out:
            advice = "Use a smaller model, or another runtime."
            if layers := control_flow_layers(self._file):
                advice = (
                    f"The loop in layer {layers[0]!r:.80} may never end there. Give a recurrent "
                    "layer unroll=True, or use another runtime."
                )
            return Timeout(
                f"{self._file.source} did not finish a run on {self._runtime} within "
                f"{self._time_limit:.3g} seconds. {advice}"
            )
        last_words = failure.printed.strip().rpartition("\n")[2]
        return ValueError(
            failure.reason
            or f"{self._file.source} crashed {self._runtime}: {last_words or 'no message':.300}. "
            "Export it again, or use another runtime."
        )


# The functions below run in the worker process.


def _load(key: int, make: Callable[[], Engine], dropped_keys: list[int]) -> None:
    for dropped in dropped_keys:
        _engines_in_worker.pop(dropped, None)
    _engines_in_worker[key] = make()


def _apply(key: int, action: Callable[[Engine], T]) -> list[T]:
    """Returns the result in a list, which is empty if this process does not have the engine."""
    return [action(_engines_in_worker[key])] if key in _engines_in_worker else []


def _run(inputs: Sequence[np.ndarray], engine: Engine) -> list[np.ndarray]:
    return engine(inputs)


def _invoke(engine: Engine) -> None:
    engine.invoke()


def _mean_ms(seconds: float, engine: Engine) -> float:
    return engine.mean_ms(seconds)


def _tensor(index: int, engine: Engine) -> np.ndarray:
    return engine.tensor(index)
