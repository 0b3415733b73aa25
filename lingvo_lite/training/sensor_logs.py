"""Examples that are windows of the rows of CSV files."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingvo_lite import hyperparams
from lingvo_lite.hyperparams.checks import is_whole
from lingvo_lite.reading import csv_table, logs
from lingvo_lite.reading.csv_table import Table, column_key
from lingvo_lite.reading.listing import UnreadableError
from lingvo_lite.training import class_names, targets
from lingvo_lite.training.data import define_task
from lingvo_lite.training.folders import FolderData
from lingvo_lite.training.layout import LabelledFile, Layout
from lingvo_lite.training.split_folders import split_named
from lingvo_lite.training.splits import TASKS, TEST, TRAIN, Splits
from lingvo_lite.training.store import Store


@dataclasses.dataclass(frozen=True)
class _Log:
    """What is kept of a file beside its windows: their targets, and the moments of their rows."""

    file: LabelledFile
    targets: list[Any]
    rows: int
    incomplete_rows: int
    mean: np.ndarray
    variance: np.ndarray


class CsvFolder(FolderData):
    """Sensor logs with a row for each moment, cut into windows of shape `[window, columns]`.

    All windows of a file go to one split. Each column is standardized by the training files, and
    a run writes its mean and standard deviation into `columns.csv`.
    """

    _SUFFIXES = csv_table.SUFFIXES

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("window", 64, "Rows in an example.")
        p.Define("step", None, "Rows from one window to the next. None is half a window.")
        p.Define(
            "columns",
            [],
            "The input columns, by name. If empty, all except times, labels and text.",
        )
        p.Define(
            "label_columns",
            [],
            "The columns that hold the targets, if the folders do not give them.",
        )
        p.Define("standardize", True, "Give each column mean 0 and deviation 1 in training.")
        define_task(p)
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        super().__init__(params)
        self._require_count("window")
        if params.step is not None:
            self._require_count("step")
        self._require_flags("standardize")
        self._require_choice("task", TASKS)
        inputs, labels = self._names("columns"), self._names("label_columns")
        if params.task == "class":
            self._require(len(labels) < 2, "label_columns", "needs task='labels' or 'values'.")
        else:
            self._require(labels, "task", "needs label_columns, with a column for each output.")
        is_apart = not {*map(column_key, inputs)} & {*map(column_key, labels)}
        self._require(is_apart, "columns", "would show the model its target. Leave that out.")

    def _names(self, key: str) -> list[str]:
        given = self.params.Get(key)
        names = given if isinstance(given, list | tuple) else [given]
        holds = all(isinstance(name, str) or is_whole(name, 0) for name in names)
        self._require(holds, key, "must list names, or numbers from 0 for files with no header.")
        return list(map(str, names))

    def load(self, seed: int = 0, validation_share: float = 0.0) -> Splits:
        found = self._scan(has_classes=False)
        first = self._first_table(found)
        label_columns = self._names("label_columns") or _label_column(first, found)
        found = found if label_columns else self._scan()
        columns = self._inputs(first, label_columns, found.notes)
        # Subtracting a typical value first keeps a small signal on a large offset in float32.
        origin = np.nan_to_num(first.numbers(columns)[0]) * self.params.standardize
        store = Store()

        def cut(file: LabelledFile) -> _Log:
            table = csv_table.read(file.path)
            self._require_like(table, first, columns, label_columns)
            return self._cut(file, table, table.numbers(columns) - origin, label_columns, store)

        read = self._read_each(found, cut)
        if incomplete := sum(log.incomplete_rows for log in read):
            found.notes.append(f"{incomplete:,} rows lack a value or label. No window holds one.")
        y, classes = self._targets(read, label_columns)
        file_splits = self._divide(found, read, validation_share)
        window_splits = np.repeat(file_splits, [len(log.targets) for log in read])
        splits = self._splits(store, y, classes, window_splits, seed, self.params.task)
        if self.params.task == "class" and 0 in splits.counts[TRAIN]:
            self._fail(
                f"only held-out files have the class {classes[splits.counts[TRAIN].index(0)]!r}. "
                "Record more of it, or choose the test files with test_pattern."
            )
        training = [log for log, split in zip(read, file_splits, strict=True) if split == TRAIN]
        mean, std = _moments(training) if self.params.standardize else (origin, origin + 1)
        record = logs.Columns(columns, origin + mean, std)
        if self.params.standardize:
            found.notes.append(f"Each input is (value - mean) / std, as in {logs.COLUMNS_FILE}.")
        return dataclasses.replace(
            _standardized(splits, mean, std),
            skipped=found.skipped,
            notes=found.notes,
            run_files={logs.COLUMNS_FILE: record.to_csv()},
        )

    def _first_table(self, found: Layout) -> Table:
        """Returns the file that settles the columns: the first training file of a full window."""
        for file in sorted(found.files, key=lambda file: file.split != TRAIN):
            try:
                if len((table := csv_table.read(file.path)).rows) >= self.params.window:
                    return table
            except UnreadableError:
                continue
        self._fail(
            f"no file in '{self.params.folder}' has window={self.params.window} rows of numbers. "
            "Choose a smaller window."
        )

    def _inputs(self, first: Table, label_columns: list[str], notes: list[str]) -> list[str]:
        if columns := self._names("columns"):
            return columns
        if not (columns := logs.signals(first, label_columns)):
            self._fail(f"none of {first.names} in '{first.path}' is a signal. Set `columns`.")
        used = {*map(column_key, columns + label_columns)}
        others = [name for name in first.names if column_key(name) not in used]
        notes.append(
            f"The inputs are the columns {columns}"
            + (f", and the targets {label_columns}" if label_columns else "")
            + (f". Set `columns` to use any of {others}." if others else ".")
        )
        if logs.rises(first, columns[0]):
            notes.append(f"{columns[0]!r} only rises. If it is a time, leave it out of `columns`.")
        return columns

    def _require_like(
        self, table: Table, first: Table, columns: list[str], label_columns: list[str]
    ) -> None:
        """Refuses a file whose signals cannot be matched with those of the first."""
        if table.has_header and first.has_header:
            own = [] if self.params.columns else logs.signals(table, label_columns)
            is_alike = {*map(column_key, own)} <= {*map(column_key, columns)}
        else:
            is_alike = table.names == first.names
        if not is_alike:
            self._fail(
                f"'{table.path}' has the columns {table.names}, but '{first.path}' has "
                f"{first.names}. Give the files the same header, or set `columns` to shared ones."
            )

    def _cut(
        self,
        file: LabelledFile,
        table: Table,
        values: np.ndarray,
        label_columns: list[str],
        store: Store,
    ) -> _Log:
        """Stores a file's windows. One never spans a missing value, or a change of class."""
        p, is_whole_row = self.params, ~np.isnan(values).any(1)
        labels: Any = [file.label] * len(values)
        if p.task != "class":
            labels = table.numbers(label_columns)
            is_whole_row &= ~np.isnan(labels).any(1)
        elif label_columns:
            labels = [re.sub(r"^(-?\d+)[.,]0*$", r"\1", x) for x in table.texts(label_columns[0])]
            is_whole_row &= [label.lower() not in ("", "nan") for label in labels]
        runs = labels if p.task == "class" else [""] * len(values)
        runs = [run if is_kept else None for run, is_kept in zip(runs, is_whole_row, strict=True)]
        starts = logs.window_starts(runs, p.window, p.step or max(1, p.window // 2))
        if not starts:
            what = "rows" if len(values) < p.window else "complete rows in a run of one class"
            raise UnreadableError(file.path, f"it has fewer than window={p.window} {what}")
        for start in starts:
            store.append(values[start : start + p.window].astype(np.float32))
        kept = values[is_whole_row]
        ends = [np.array(labels[start + p.window - 1]).tolist() for start in starts]
        return _Log(file, ends, len(kept), len(values) - len(kept), kept.mean(0), kept.var(0))

    def _targets(
        self, read: Sequence[_Log], label_columns: list[str]
    ) -> tuple[np.ndarray, list[str]]:
        every = [target for log in read for target in log.targets]
        if self.params.task != "class":
            return targets.encode([np.array(every)], self.params.task, self._fail)[0], label_columns
        names = class_names.spellings((log.file.path, x) for log in read for x in set(log.targets))
        classes = sorted(names.values())
        if label_columns and all(name.isdecimal() for name in classes):
            classes.sort(key=int)
        indices = {class_names.key(name): index for index, name in enumerate(classes)}
        return np.array([indices[class_names.key(x)] for x in every], np.int32), classes

    def _divide(self, found: Layout, read: Sequence[_Log], validation_share: float) -> list[str]:
        """Returns the split of each log, or "" for one that is a copy of a held-out file."""
        if self.params.task == "class":
            # The files of one class each give their share, and so do the mixed ones together.
            found.files = [
                dataclasses.replace(
                    log.file, label=log.targets[0] if len({*log.targets}) == 1 else ""
                )
                for log in read
            ]
        found.divide(*self._shares(validation_share))
        splits = {file.path: file.split for file in found.files}
        if TEST not in splits.values():
            self._fail(
                f"test_share={self.params.test_share} of {len(read)} files leaves none to test on, "
                "as windows of one file never go to two splits. Record more files, raise "
                "test_share, or choose the test files with test_pattern."
            )
        return [splits.get(log.file.path, "") for log in read]


def _label_column(first: Table, found: Layout) -> list[str]:
    """Returns a column whose name says that it holds the class, unless folders give the classes."""
    folders = {file.path.parent.name for file in found.files}
    if sum(not split_named(name) for name in folders) > 1:
        return []
    return [name for name in logs.LABEL_NAMES if first.has(name)][:1]


def _moments(read: Sequence[_Log]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each column's mean and deviation over all rows. A constant one is not scaled."""
    rows = [log.rows for log in read]
    mean = np.average([log.mean for log in read], 0, rows)
    std = np.sqrt(np.average([log.variance + (log.mean - mean) ** 2 for log in read], 0, rows))
    return mean, np.where(std > 1e-6 * np.abs(mean), std, 1)


def _standardized(splits: Splits, mean: np.ndarray, std: np.ndarray) -> Splits:
    def apply(examples: tf.data.Dataset) -> tf.data.Dataset:
        return examples.map(lambda x, y: ((x - mean.astype("f")) / std.astype("f"), y))

    validation = None if splits.validation is None else apply(splits.validation)
    return dataclasses.replace(
        splits, train=apply(splits.train), test=apply(splits.test), validation=validation
    )
