"""What a keyword spotter hears in streams of the test sound, as a part of the report."""

import functools
from typing import Any

from lingvo_lite.common import tables
from lingvo_lite.report.sections import Section
from lingvo_lite.sound.trial import ROOM_SNR_DB, SNR_DB, THRESHOLDS, Hearing, WordTrial


def section(test: Hearing, threshold: float, choice: str) -> Section:
    """`choice` says how the threshold was chosen."""
    words, passages = test.words, test.passages
    noise = "held-out noise" if words.has_own_noise else "white noise"
    facts = {
        "Threshold": f"{threshold:g}, {choice}",
        "Stream": f"{words.words:,} test words, one every {words.turn_seconds} s, over {noise} "
        f"{SNR_DB[0]} to {SNR_DB[1]} dB below them",
        "Hits": _hits(words, threshold, "keywords"),
        "In rooms": f"{_hits(test.in_rooms, threshold, 'plays of those keywords')}, with simulated "
        f"echo and noise {ROOM_SNR_DB[0]} to {ROOM_SNR_DB[1]} dB below them",
        "False accepts": f"among those words, {words.rate(threshold)}",
        "": f"in long recordings, {passages.rate(threshold)}"
        if passages
        else "in talk and music, unknown: the test split has no long recordings",
    }
    draw = functools.partial(_draw, test, threshold)
    return Section("Listening", [tables.facts_table(facts.items())], draw)


def _hits(trial: WordTrial, threshold: float, noun: str) -> str:
    hits = trial.tally(threshold).hits
    return f"{hits:,} of {trial.keywords:,} {noun} ({hits / trial.keywords:.1%})"


def _draw(test: Hearing, threshold: float, figure: Any) -> None:
    axes, thresholds = figure.subplots(), [*THRESHOLDS, threshold]
    rates = [test.rate(each).an_hour for each in thresholds]
    for name, trial in {"as recorded": test.words, "in rooms": test.in_rooms}.items():
        shares = [100 * trial.tally(each).hits / trial.keywords for each in thresholds]
        (line,) = axes.plot(rates[:-1], shares[:-1], marker=".", label=name)
        ring = {"marker": "o", "markersize": 11, "fillstyle": "none", "linestyle": ""}
        axes.plot(rates[-1], shares[-1], color=line.get_color(), **ring)
    axes.plot([], [], color="gray", label=f"threshold {threshold:g}", **ring)
    axes.set(xlabel="false accepts an hour", ylabel="keywords heard, %")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
