"""Cuts a sensor log into the windows of each of its subjects."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lingvo_lite.data.division import digest
from lingvo_lite.data.files import sensor_logs
from lingvo_lite.data.files.csv_table import Table
from lingvo_lite.data.files.listing import UnreadableError
from lingvo_lite.data.folders.layout import LabelledFile
from lingvo_lite.training.sources import label_codes
from lingvo_lite.training.sources.store import Store


@dataclasses.dataclass(frozen=True)
class Recording:
    """What is kept of one subject's rows in one file. All its windows go to one split.

    Attributes:
        targets: That of each window.
        levels: For each window, the values in which a column could restate the target.
        digests: Those of all rows and of their passages, by which a copy is known.
        starts_with_clock: Whether the first column only rises.
        rows: The number of complete rows, whose moments are `mean` and `variance`.
    """

    file: LabelledFile
    subject: str
    targets: list[Any]
    levels: np.ndarray
    digests: np.ndarray
    starts_with_clock: bool
    rows: int
    incomplete_rows: int
    mean: np.ndarray
    variance: np.ndarray


@dataclasses.dataclass(frozen=True)
class Cutter:
    """Puts windows into `store`. None spans a missing value, or a change of class or subject."""

    window: int
    step: int
    task: str
    label_columns: list[str]
    store: Store

    def cut(self, file: LabelledFile, table: Table, values: np.ndarray) -> list[Recording]:
        """Stores the windows of `values`, which are the table's inputs."""
        if recordings := list(self._recordings(file, table, values)):
            return recordings
        what = "rows" if len(values) < self.window else "complete rows in a run of one class"
        raise UnreadableError(file.path, f"it has fewer than window={self.window} {what}")

    def _recordings(
        self, file: LabelledFile, table: Table, values: np.ndarray
    ) -> Iterator[Recording]:
        labels, has_label = self._labels(file, table)
        is_whole = has_label & ~np.isnan(values).any(1)
        who = sensor_logs.subjects(table, self.label_columns)
        rows, starts = collections.defaultdict(list), collections.defaultdict(list)
        runs: list[object] = []
        for row, subject in enumerate(who):
            rows[subject].append(row)
            run = subject, labels[row] if self.task == "class" else ""
            runs.append(run if is_whole[row] else None)
        for start in sensor_logs.window_starts(runs, self.window, self.step):
            starts[who[start]].append(start)
        for subject, own in starts.items():
            windows = [values[start : start + self.window] for start in own]
            for window in windows:
                self.store.append(window.astype(np.float32))
            # A class holds for a whole window, and other targets for its last row.
            first = 0 if self.task == "class" else -1
            kept = values[rows[subject]][is_whole[rows[subject]]]
            yield Recording(
                file,
                subject,
                [np.array(labels[start + self.window - 1]).tolist() for start in own],
                np.concatenate([label_codes.levels(window[None, first:]) for window in windows]),
                np.array([digest(kept), *map(digest, sensor_logs.passages(kept))], np.uint64),
                sensor_logs.rises(kept[:, 0]),
                len(kept),
                len(rows[subject]) - len(kept),
                kept.mean(0),
                kept.var(0),
            )

    def _labels(self, file: LabelledFile, table: Table) -> tuple[Any, np.ndarray]:
        """Returns the target of each row, and whether it has one."""
        if self.task != "class":
            numbers = table.numbers(self.label_columns)
            return numbers, ~np.isnan(numbers).any(1)
        if not self.label_columns:
            return [file.label] * len(table.rows), np.ones(len(table.rows), bool)
        names = [re.sub(r"^(-?\d+)[.,]0*$", r"\1", x) for x in table.texts(self.label_columns[0])]
        return names, np.array([name.lower() not in ("", "nan") for name in names])


def owners(recordings: Sequence[Recording]) -> np.ndarray:
    """Returns the index of each window's recording."""
    return np.repeat(np.arange(len(recordings)), [len(one.targets) for one in recordings])


def moments(recordings: Sequence[Recording]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each column's mean and deviation over all rows. A constant one is not scaled."""
    rows = [one.rows for one in recordings]
    mean = np.average([one.mean for one in recordings], 0, rows)
    variances = [one.variance + (one.mean - mean) ** 2 for one in recordings]
    std = np.sqrt(np.average(variances, 0, rows))
    return mean, np.where(std > 1e-6 * np.abs(mean), std, 1)
