"""What a keyword spotter hears in a stream, as a part of the report."""

import functools
from typing import Any

from lingvo_lite.common import tables
from lingvo_lite.report.sections import Section
from lingvo_lite.sound.trial import SNR_DB, Trial


def section(test: Trial, validation: Trial | None, threshold: float) -> Section:
    tally, seconds = test.tally(threshold), test.turn_seconds
    noise = "held-out noise" if test.has_own_noise else "white noise"
    choice = f"chosen on a stream of {validation.words:,} validation words" if validation else None
    facts = {
        "Stream": f"{test.words:,} test words, one every {seconds} s, over {noise} "
        f"{SNR_DB[0]} to {SNR_DB[1]} dB below them",
        "Threshold": f"{threshold:g}, {choice or 'the default, for want of validation keywords'}",
        "Hits": f"{tally.hits:,} of {test.keywords:,} keywords ({tally.hits / test.keywords:.1%})",
        "False accepts": f"{tally.false_accepts:,} in {test.hours * 60:.1f} minutes, "
        f"or {tally.false_accepts / test.hours:,.1f} an hour",
    }
    trials = {"test": test} | ({"validation": validation} if validation else {})
    draw = functools.partial(_draw, trials, threshold)
    return Section("Listening", [tables.facts_table(facts.items())], draw)


def _draw(trials: dict[str, Trial], threshold: float, figure: Any) -> None:
    axes = figure.subplots()
    for name, trial in trials.items():
        tallies = [*trial.sweep, trial.tally(threshold)]
        rates = [tally.false_accepts / trial.hours for tally in tallies]
        shares = [100 * tally.hits / trial.keywords for tally in tallies]
        (line,) = axes.plot(rates[:-1], shares[:-1], marker=".", label=f"{name} stream")
        ring = {"marker": "o", "markersize": 11, "fillstyle": "none", "linestyle": ""}
        axes.plot(rates[-1], shares[-1], color=line.get_color(), **ring)
    axes.plot([], [], color="gray", label=f"threshold {threshold:g}", **ring)
    axes.set(xlabel="false accepts an hour", ylabel="keywords heard, %")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
