"""Ends a sound experiment: chooses the detector's threshold, and measures it on a stream."""

import dataclasses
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
from lingvo_lite.sound.corpus import Corpus
from lingvo_lite.sound.detector import Detector
from lingvo_lite.sound.listener import Listener
from lingvo_lite.sound.record import SoundRecord
from lingvo_lite.sound.trial import Trial, best_threshold
from lingvo_lite.training.budget import Budget
from lingvo_lite.training.sources.splits import Splits
from lingvo_lite.training.sources.wav_folder import SoundSplits

Export = Callable[[Path, Mapping[str, object]], Report]
"""Writes the trained model to a path, with more entries in its metadata."""


class Exported(NamedTuple):
    """A file's report, and what the file heard in the test stream."""

    report: Report
    sections: list[Section]
    metrics: dict[str, float]


def export_listener(
    export: Export,
    path: Path,
    splits: SoundSplits,
    stream_frames: int | None,
    gives_probabilities: bool,
) -> Exported:
    """Writes the file with its record, and a plot beside it if matplotlib is installed."""
    record, validation = _record(splits, stream_frames), None
    detector = dataclasses.replace(record.detector, takes_probabilities=gives_probabilities)
    record = dataclasses.replace(record, detector=detector)
    if _has_keywords(splits.corpora.get(VALIDATION)):
        # Nothing changes a file after its export, so the threshold is chosen with a draft.
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            export(draft := Path(scratch, path.name), {})
            validation = _play(draft, record, splits.corpora[VALIDATION])
        threshold = best_threshold(validation.sweep, splits.false_accept_cost)
        detector = dataclasses.replace(record.detector, threshold=threshold)
        record = dataclasses.replace(record, detector=detector)
    report = export(path, record.to_metadata())
    if not _has_keywords(splits.corpora[TEST]):
        return Exported(report, [], {})
    test, threshold = _play(path, record, splits.corpora[TEST]), record.detector.threshold
    section = listening.section(test, validation, threshold)
    _save_plot(section, path.with_name(run_folder.PLOT))
    return Exported(report, [section], test.metrics(threshold))


def limits_of_the_model(
    budget: Budget, splits: Splits, stream_frames: int | None
) -> dict[str, int]:
    """Returns what a budget leaves for the model, once the C that listens has had its share."""
    limits = dict(budget.limits)
    if not (budget.limits_c and isinstance(splits, SoundSplits)):
        return limits
    record, cpu = _record(splits, stream_frames), budget.params.cpu or None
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


def _record(splits: SoundSplits, stream_frames: int | None) -> SoundRecord:
    """Returns the record with the default threshold. A streaming model runs at every step."""
    record = splits.record
    if not stream_frames:
        return record
    detector = Detector.for_clips(record.detector.keywords, record.frames, int(stream_frames))
    return dataclasses.replace(record, detector=detector)


def _has_keywords(corpus: Corpus | None) -> bool:
    return corpus is not None and any(word.label in corpus.keywords for word in corpus.words)


def _play(path: Path, record: SoundRecord, corpus: Corpus) -> Trial:
    return Trial(Listener(LoadedFile(files.read(path), f"'{path}'"), record), corpus)


def _save_plot(section: Section, path: Path) -> None:
    if section.draw and importlib.util.find_spec("matplotlib"):
        figure = page.figures().Figure((6, 4), layout="constrained")
        section.draw(figure)
        with files.replacing(path) as scratch:
            figure.savefig(scratch)
