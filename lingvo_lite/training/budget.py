"""The limits that an experiment's file must keep: shrinking to them, and measuring against them."""

import contextlib
import dataclasses
import io
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from lingvo_lite import hyperparams
from lingvo_lite.codegen import profiling
from lingvo_lite.codegen.targets.cores import CORES, GOALS
from lingvo_lite.common import files
from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams.checks import Checked
from lingvo_lite.pruning.budget import footprint
from lingvo_lite.pruning.shrinking import shrink
from lingvo_lite.sound.record import SoundRecord
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.read import read
from lingvo_lite.tflite.summary import Summary

_UNITS = {
    "macs": "MACs",
    "cycles": "estimated cycles",
    "flash_bytes": "bytes of flash",
    "ram_bytes": "bytes of RAM",
}


@dataclasses.dataclass(frozen=True)
class Usage:
    """How much of its budget a file uses.

    Attributes:
        used: The file's figures, by the keys "macs", "cycles", "flash_bytes" and "ram_bytes".
        limits: The budget's limits, by the same keys.
        cpu: The `cpu` of `generate_c` for which the C was measured.
        optimize: The `optimize` of that call.
    """

    used: dict[str, int]
    limits: dict[str, int]
    cpu: str | None
    optimize: str

    @property
    def excess(self) -> list[int]:
        """By how much the file exceeds each limit, or 0 where it fits."""
        return [max(0, self.used[key] - limit) for key, limit in self.limits.items()]

    @property
    def flags(self) -> str:
        """The flags that make `lingvo-lite generate-c` write C of this size."""
        cpu = f"--cpu {self.cpu} " if self.cpu else ""
        return f"{cpu}--optimize {self.optimize}"

    def __str__(self) -> str:
        def phrase(key: str) -> str:
            of_limit = f" of {self.limits[key]:,}" if key in self.limits else ""
            return f"{self.used[key]:,}{of_limit} {_UNITS[key]}"

        return ", ".join(map(phrase, self.used))


class Budget(Checked):
    """The `budget` of an experiment."""

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("macs", None, "The most multiply-accumulates for one example.")
        p.Define("cycles", None, "The most estimated cycles for one run of the C on the cpu.")
        p.Define("flash_bytes", None, "The most flash of the generated C, code included.")
        p.Define(
            "ram_bytes",
            None,
            "The most RAM of the C, with its stack, inputs and outputs.",
        )
        p.Define(
            "cpu", "", "The processor that the C is for, such as cortex-m4. '' gives portable C."
        )
        p.Define(
            "optimize",
            "auto",
            "As in generate_c. 'auto' takes 'speed' or 'ram', whichever keeps more weights.",
        )
        p.Define("epochs", None, "The number of fine-tuning epochs. None takes the experiment's.")
        p.Define(
            "learning_rate",
            None,
            "The peak learning rate in fine-tuning. None takes the experiment's.",
        )
        p.Define(
            "teacher_weight",
            1.0,
            "The weight of the loss against the unpruned model. The labels' loss has weight 1.",
        )
        p.Define("temperature", 2.0, "Divides the logits of both models before they are compared.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        self.params = params
        self.limits = {key: params.Get(key) for key in _UNITS if params.Get(key) is not None}
        for key in (*_UNITS, "epochs"):
            if params.Get(key) is not None:
                self._require_count(key)
        if params.cpu:
            self._require_choice("cpu", list(filter(None, CORES)))
        self._require_choice("optimize", ("auto", *GOALS))
        if params.learning_rate is not None:
            self._require_number("learning_rate", 0, 10)
        self._require_number("teacher_weight", 0, 1000)
        self._require_number("temperature", 0.1, 100)
        self.limits_c = bool(self.limits.keys() - {"macs"})
        self._cpu = params.cpu or None
        if "cycles" in self.limits:
            profiling.require_estimate(self._cpu)
        automatic = ("speed", "ram") if "ram_bytes" in self.limits else ("speed",)
        self._goals = automatic if params.optimize == "auto" else (params.optimize,)

    def shrink(
        self,
        model: keras.Model,
        samples: Sequence[object],
        limits: Mapping[str, int],
        stream_frames: int | None,
    ) -> keras.Model:
        """Returns the model with the most weights that any allowed kind of C fits into `limits`."""
        options: dict[str, Any] = {"cpu": self._cpu, "stream_frames": stream_frames, **limits}
        candidates, refusals = [], []
        for goal in self._goals:
            try:
                with contextlib.redirect_stdout(io.StringIO()) as table:
                    candidates.append(
                        (shrink(model, iter(samples), optimize=goal, **options), table)
                    )
            except UserError as refusal:
                refusals.append(refusal)
        if not candidates:
            raise refusals[-1]
        small, table = max(candidates, key=lambda candidate: candidate[0].count_params())
        print(table.getvalue(), end="")
        return small

    def usage(self, path: files.PathLike) -> Usage:
        """Measures the fastest allowed C that fits, or else the one that comes nearest."""
        file = ModelFile.read(path)
        usages = [self._usage(file, goal, path) for goal in self._goals]
        limits = list(self.limits.values())
        return min(usages, key=lambda usage: np.divide(usage.excess, limits).sum())

    def _usage(self, file: ModelFile, goal: str, path: files.PathLike) -> Usage:
        graph = read(file)
        used = {"macs": Summary.of(graph).macs}
        # A limit on MACs alone also holds for a file that has no C.
        if self.limits_c:
            file.require_fixed_sizes("C")
            sizes = footprint(graph, self._cpu, goal, SoundRecord.of(file))
            used["flash_bytes"], used["ram_bytes"] = sizes
        if "cycles" in self.limits:
            used["cycles"] = profiling.cycles(files.read(path), self._cpu, goal)
        return Usage(used, self.limits, self._cpu, goal)


def tightened(limits: Mapping[str, int], excess: Sequence[int]) -> dict[str, int]:
    """Lowers each limit that was passed by its excess and 2%, since widths move in steps."""
    return {
        key: max(1, limit - over - limit // 50) if over else limit
        for (key, limit), over in zip(limits.items(), excess, strict=True)
    }
