"""An engine that lives in the worker process, so that a hang or a crash is only an error."""

import contextlib
import itertools
import queue
import re
import weakref
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import TypeVar

import numpy as np

from lingvo_lite.common.errors import UserError
from lingvo_lite.runtime.engine import Engine
from lingvo_lite.runtime.worker import JobFailed, Worker
from lingvo_lite.tflite.flatbuffer import ModelFile

T = TypeVar("T")

_CONTROL_FLOW = ("WHILE", "IF", "STABLEHLO_WHILE")
SECONDS_TO_LOAD = 20.0
"""Added to the time limit of a job that may be the first to import its runtime."""
OTHER_RUNTIME = {
    "LiteRT": "TFLite Micro may run it: try runtime='micro', or --runtime micro with bench.",
    "TFLite Micro": "LiteRT, which is the default, may run it (runtime='litert').",
}

_keys = itertools.count()
_engines_in_worker: dict[int, Engine] = {}


class Timeout(UserError):
    """A run of a file did not end within its time limit."""


def layer_of(file: ModelFile, tensor: int) -> str:
    """Returns the layer that computes a tensor, which is named `<layer>` or `<layer>:<n>`."""
    return re.sub(r":\d+$", "", file.name(tensor))


def control_flow_layers(file: ModelFile) -> list[str]:
    """Returns the layers whose ops run a subgraph. Only those can loop without end."""
    operators = [op for op in file.operators if file.op_name(op) in _CONTROL_FLOW]
    return [layer_of(file, op.outputs[0]) if op.outputs else "" for op in operators]


def may_crash_litert(file: ModelFile) -> bool:
    """Whether the file is another tool's, or has lost something that every export writes.

    LiteRT ends its process on a convolution without a bias, a softmax without a positive beta, or
    an operand without a scale.
    """
    if not file.metadata:
        return True
    for op in file.operators:
        operands = [index for index in op.inputs + op.outputs if index != -1]
        if file.op_name(op) in ("CONV_2D", "DEPTHWISE_CONV_2D") and len(operands) < 4:
            return True
        if file.op_name(op) == "SOFTMAX" and not op.builtinOptions.beta > 0:
            return True
        quants = [file.quant(i) for i in operands if file.dtype(i) in ("int8", "int16")]
        if any(quants) and not all(quant and quant.scale for quant in quants):
            return True
    return False


class Isolated(Engine):
    """Forwards each call to the engine that `make` builds in the worker's process."""

    def __init__(
        self,
        make: Callable[[], Engine],
        file: ModelFile,
        runtime: str,
        time_limit: float,
        worker: Worker,
    ) -> None:
        self._make, self._file, self._runtime, self._time_limit = make, file, runtime, time_limit
        self._worker, self._key = worker, next(_keys)
        self._last_inputs: Sequence[np.ndarray] | None = None
        weakref.finalize(self, worker.dropped_keys.put, self._key)
        self._load()

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs = self._forward(methodcaller("__call__", inputs), replays=False)
        self._last_inputs = inputs
        return outputs

    def invoke(self) -> None:
        self._forward(methodcaller("invoke"))

    def reset(self) -> None:
        self._last_inputs = None
        self._forward(methodcaller("reset"))

    def mean_ms(self, seconds: float) -> float:
        return self._forward(methodcaller("mean_ms", seconds), extra_seconds=seconds)

    def tensor(self, index: int) -> np.ndarray:
        return self._forward(methodcaller("tensor", index))

    def shapes(self) -> dict[int, tuple[int, ...]]:
        return self._forward(methodcaller("shapes"))

    def _load(self) -> None:
        dropped = []
        with contextlib.suppress(queue.Empty):
            while True:
                dropped.append(self._worker.dropped_keys.get_nowait())
        self._ask(SECONDS_TO_LOAD, _load, self._key, self._make, dropped)

    def _forward(
        self, action: Callable[[Engine], T], replays: bool = True, extra_seconds: float = 0
    ) -> T:
        """Returns `action(engine)`. If the worker was replaced, the file is loaded again first."""
        while not (results := self._ask(extra_seconds, _apply, self._key, action)):
            last_inputs, self._last_inputs = self._last_inputs, None
            if last_inputs is not None and self._file.has_variables:
                raise UserError(
                    f"{self._file.source} lost the state in its variables, because the process "
                    "that ran it was ended. Feed its inputs again from the start."
                )
            self._load()
            if replays and last_inputs is not None:
                self(last_inputs)
        return results[0]

    def _ask(self, extra_seconds: float, job: Callable[..., T], *arguments: object) -> T:
        try:
            return self._worker.run(self._time_limit + extra_seconds, job, *arguments)[0]
        except JobFailed as failure:
            raise self._explain(failure) from None

    def _explain(self, failure: JobFailed) -> UserError:
        if failure.timed_out:
            advice = "Use a smaller model."
            if layers := control_flow_layers(self._file):
                advice = (
                    f"The loop in layer {layers[0]!r:.80} may never end there. Give a recurrent "
                    "layer unroll=True."
                )
            return Timeout(
                f"{self._file.source} did not finish a run on {self._runtime} within "
                f"{self._time_limit:.3g} seconds. {advice} {OTHER_RUNTIME[self._runtime]}"
            )
        if failure.reason:
            problem = " ".join(failure.reason.split()).rstrip(".")
        else:
            last_words = failure.printed.strip().rpartition("\n")[2]
            if not last_words or last_words.startswith("INFO"):
                last_words = "it left no message"
            problem = f"{self._file.source} crashed {self._runtime}: {last_words:.300}"
        return UserError(f"{problem}. {OTHER_RUNTIME[self._runtime]}")


# The functions below run in the worker process.


def _load(key: int, make: Callable[[], Engine], dropped_keys: list[int]) -> None:
    for dropped in dropped_keys:
        _engines_in_worker.pop(dropped, None)
    _engines_in_worker[key] = make()


def _apply(key: int, action: Callable[[Engine], T]) -> list[T]:
    """Returns the result in a list, which is empty if this process does not have the engine."""
    return [action(_engines_in_worker[key])] if key in _engines_in_worker else []
