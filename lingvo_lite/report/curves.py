"""How training went: each phase's epochs, and the curves of the loss and the metric."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from lingvo_lite.common.tables import table
from lingvo_lite.report import page
from lingvo_lite.report.sections import Section

History = Mapping[str, Sequence[float]]


@dataclasses.dataclass
class PhaseRecord:
    """How far a phase has come. Its epochs are places in the run's history, so they count from 0.

    `kept` is the epoch whose weights the phase hands on, or would if it ended now.
    """

    name: str
    start: int
    stop: int
    planned: int
    kept: int = 0
    is_over: bool = False


def section(history: History, phases: Sequence[PhaseRecord], metric: str) -> Section:
    keys = [f"val_{key}" if f"val_{key}" in history else key for key in ("loss", metric)]
    rows = []
    for phase in phases:
        early = ", stopped early" if phase.stop - phase.start < phase.planned else ""
        figures = (f"{history[key][phase.kept]:.4g}" for key in keys)
        epochs = f"{phase.start + 1} to {phase.stop}{early}"
        rows.append([phase.name, epochs, f"{phase.kept + 1}", *figures])
    summary = table(["Phase", "Epochs"], ["Kept", *keys], rows)
    return Section("Training", [summary], functools.partial(_draw, history, phases, metric))


def _draw(history: History, phases: Sequence[PhaseRecord], metric: str, figure: Any) -> None:
    epochs = range(1, len(history["loss"]) + 1)
    kept = [phase.kept for phase in phases]
    for axes, name in zip(page.panels(figure, 2), ("loss", metric), strict=True):
        curves = {"training": history[name], "validation": history.get(f"val_{name}")}
        drawn = {label: values for label, values in curves.items() if values}
        for label, values in drawn.items():
            axes.plot(epochs, values, marker=".", label=label)
        judged = list(drawn.values())[-1]
        points = [epoch + 1 for epoch in kept], [judged[epoch] for epoch in kept]
        axes.plot(*points, "ko", fillstyle="none", markersize=9, label="kept")
        for phase in phases[1:]:
            axes.axvline(phase.start + 0.5, color="0.75", linestyle=":")
        axes.set(xlabel="epoch", ylabel=name)
    axes.legend(frameon=False)
