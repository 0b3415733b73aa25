"""Ends a sound experiment: chooses the detector's threshold, and measures it on a stream."""

import importlib.util
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from lingvo_lite.codegen.keywords.listen import added_bytes
from lingvo_lite.common import files, run_folder
from lingvo_lite.common.errors import UserError
from lingvo_lite.data.division import TEST, VALIDATION
from lingvo_lite.report import listening, page
from lingvo_lite.report.export import Report
from lingvo_lite.report.sections import Section
from lingvo_lite.runtime.runner import LoadedFile
from lingvo_lite.sound import threshold as thresholds
from lingvo_lite.sound import trial
from lingvo_lite.sound.corpus import Corpus
from lingvo_lite.sound.listener import Listener
from lingvo_lite.sound.rates import duration
from lingvo_lite.sound.record import SoundRecord
from lingvo_lite.sound.trial import Hearing, WordTrial
from lingvo_lite.training.budget import Budget
from lingvo_lite.training.sources.splits import Splits
from lingvo_lite.training.sources.wav_folder import SoundSplits

Export = Callable[[Path, Mapping[str, object]], Report]
"""Writes the trained model to a path, with more entries in its metadata."""


class Exported(NamedTuple):
    """A file's report, and what the file heard in the test streams."""

    report: Report
    sections: list[Section]
    metrics: dict[str, float]
    record: SoundRecord | None = None


def export_listener(
    export: Export,
    path: Path,
    splits: SoundSplits,
    stream_frames: int | None,
    gives_probabilities: bool,
) -> Exported:
    """Writes the file with its record, and a plot beside it if matplotlib is installed."""
    record = splits.record.running_every(stream_frames)
    record = record.with_detector(takes_probabilities=gives_probabilities)
    choice = "the default, for want of validation keywords"
    if _has_keywords(splits.corpora.get(VALIDATION)):
        # Nothing changes a file after its export, so the threshold is chosen with a draft.
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            export(draft := Path(scratch, path.name), {})
            listener = Listener(LoadedFile.read(draft), record)
        threshold, choice = _chosen_threshold(listener, splits)
        record = record.with_detector(threshold=threshold)
    report, threshold = export(path, record.to_metadata()), record.detector.threshold
    if not _has_keywords(splits.corpora[TEST]):
        return Exported(report, [], {}, record)
    test = Hearing(Listener(LoadedFile.read(path), record), splits.corpora[TEST])
    section = listening.section(test, threshold, choice)
    _save_plot(section, path.with_name(run_folder.PLOT))
    return Exported(report, [section], test.metrics(threshold), record)


def _chosen_threshold(listener: Listener, splits: SoundSplits) -> tuple[float, str]:
    """Returns the threshold that the validation sound calls for, and how it was chosen."""
    corpus, wanted = splits.corpora[VALIDATION], splits.false_accepts_an_hour
    words, cost = WordTrial(listener, corpus), splits.false_accept_cost
    on_words = f"chosen on a stream of {words.words:,} validation words"
    if wanted is None or not corpus.passages:
        return thresholds.by_cost(words.sweep, cost), on_words
    passages = trial.of_varied_passages(listener, corpus, splits.acoustics)
    for_rate = thresholds.by_rate(passages.rate, wanted)
    for_words = thresholds.lowest_by_cost(words.sweep, cost)
    highest = thresholds.highest_that_hears(words.sweep)
    if for_rate > highest:
        warnings.warn(
            f"data.false_accepts_an_hour={wanted:g} needs a threshold above {highest:g}, which is "
            "the highest that is known to hear half of the validation keywords. So expect more "
            "false accepts. Add recordings of the keywords, and long ones without them.",
            stacklevel=1,
        )
        return highest, "the highest that hears half of the validation keywords"
    if for_words > for_rate:
        return min(for_words, highest), on_words
    samples = sum(passage.clip.length for passage in corpus.passages)
    hours = samples / splits.acoustics.sample_rate / 3600
    aim = f"aiming at {wanted:g} false accept{'s' * (wanted != 1)} an hour"
    return for_rate, f"{aim}, from {duration(hours)} of long validation recordings"


def limits_of_the_model(
    budget: Budget, splits: Splits, stream_frames: int | None
) -> dict[str, int]:
    """Returns what a budget leaves for the model, once the C that listens has had its share."""
    limits = dict(budget.limits)
    if not (budget.limits_c and isinstance(splits, SoundSplits)):
        return limits
    record, cpu = splits.record.running_every(stream_frames), budget.params.cpu or None
    flash, ram = added_bytes(record, bool(stream_frames), cpu)
    for key, taken in ("flash_bytes", flash), ("ram_bytes", ram):
        if key not in limits:
            continue
        if limits[key] <= taken:
            raise UserError(
                f"budget.{key}={limits[key]:,} leaves nothing for the model, since the features "
                f"and the detector take {taken:,}. Raise the budget."
            )
        limits[key] -= taken
    print(
        f"Listening takes up to {flash:,} bytes of flash and {ram:,} of RAM. "
        "The model gets the rest of the budget."
    )
    return limits


def _has_keywords(corpus: Corpus | None) -> bool:
    return corpus is not None and any(word.label in corpus.keywords for word in corpus.words)


def _save_plot(section: Section, path: Path) -> None:
    if section.draw and importlib.util.find_spec("matplotlib"):
        figure = page.figures().Figure((6, 4), layout="constrained")
        section.draw(figure)
        with files.replacing(path) as scratch:
            figure.savefig(scratch)
