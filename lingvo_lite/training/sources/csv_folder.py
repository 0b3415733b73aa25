"""Examples that are windows of the rows of CSV files."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from lingvo_lite import hyperparams
from lingvo_lite.data import division
from lingvo_lite.data.division import TEST, TRAIN
from lingvo_lite.data.files import csv_table, sensor_logs
from lingvo_lite.data.files.csv_table import Table, column_key
from lingvo_lite.data.files.listing import UnreadableError
from lingvo_lite.data.folders import class_names, subjects
from lingvo_lite.data.folders.layout import LabelledFile, Layout
from lingvo_lite.data.folders.split_folders import split_named
from lingvo_lite.hyperparams.checks import is_whole
from lingvo_lite.training.sources import label_codes, recordings, targets
from lingvo_lite.training.sources.data import define_task
from lingvo_lite.training.sources.folders import FolderData
from lingvo_lite.training.sources.recordings import Cutter, Recording
from lingvo_lite.training.sources.splits import TASKS, Splits
from lingvo_lite.training.sources.store import Store


class CsvFolder(FolderData):
    """Sensor logs with a row for each moment, cut into windows of shape `[window, columns]`.

    All windows of a file, or of a subject, go to one split. Each column is standardized by the
    training files, and a run writes its mean and standard deviation into `columns.csv`.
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
        columns = self._inputs(first, label_columns)
        read, store = self._read(found, first, columns, label_columns)
        y, classes = self._targets(read, label_columns)
        if unused := self._false_signals(read, y, columns, found.notes):
            columns = self._inputs(first, label_columns + unused)
            read, store = self._read(found, first, columns, label_columns, unused)
            y, classes = self._targets(read, label_columns)
        if not self.params.columns:
            found.notes.append(_column_note(first, columns, label_columns))
        if incomplete := sum(log.incomplete_rows for log in read):
            found.notes.append(f"{incomplete:,} rows lack a value or label. No window holds one.")
        chosen = self._divide_windows(found, read, y, validation_share)
        splits = self._splits(store, y, classes, chosen, seed, self.params.task)
        if self.params.task == "class" and 0 in splits.counts[TRAIN]:
            self._fail(
                f"only held-out files have the class {classes[splits.counts[TRAIN].index(0)]!r}. "
                "Record more of it, or choose the test files with test_pattern."
            )
        training = [read[index] for index in np.unique(recordings.owners(read)[chosen == TRAIN])]
        origin = self._origin(first, columns)
        mean, std = (
            recordings.moments(training) if self.params.standardize else (origin, origin + 1)
        )
        record = sensor_logs.Columns(columns, origin + mean, std)
        if self.params.standardize:
            found.notes.append(
                f"Each input is (value - mean) / std, as in {sensor_logs.COLUMNS_FILE}."
            )
        return dataclasses.replace(
            _standardized(splits, mean, std),
            skipped=found.skipped,
            notes=found.notes,
            run_files={sensor_logs.COLUMNS_FILE: record.to_csv()},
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

    def _inputs(self, first: Table, others: list[str]) -> list[str]:
        if not (columns := self._names("columns") or sensor_logs.signals(first, others)):
            self._fail(
                f"none of {first.names} in '{first.path}' is a signal, as opposed to a time, a "
                "label or a code for it. Set `columns`."
            )
        return columns

    def _origin(self, first: Table, columns: list[str]) -> np.ndarray:
        """Returns typical values to subtract, so that float32 keeps a signal on a large offset."""
        return np.nan_to_num(first.numbers(columns)[0]) * self.params.standardize

    def _read(
        self,
        found: Layout,
        first: Table,
        columns: list[str],
        label_columns: list[str],
        unused: Sequence[str] = (),
    ) -> tuple[list[Recording], Store]:
        p, origin = self.params, self._origin(first, columns)
        cutter = Cutter(p.window, p.step or max(1, p.window // 2), p.task, label_columns, Store())

        def cut(file: LabelledFile) -> list[Recording]:
            table = csv_table.read(file.path)
            self._require_like(table, first, columns, [*label_columns, *unused])
            return cutter.cut(file, table, table.numbers(columns) - origin)

        return [log for own in self._read_each(found, cut) for log in own], cutter.store

    def _false_signals(
        self, read: Sequence[Recording], y: np.ndarray, columns: list[str], notes: list[str]
    ) -> list[str]:
        """Returns the columns that restate the target or count time, unless the user chose them."""
        if self.params.columns:
            return []
        task, owners = self.params.task, recordings.owners(read)
        levels = np.concatenate([log.levels for log in read])
        codes = [
            name
            for name, column in zip(columns, levels.T, strict=True)
            if label_codes.is_code(column, y, task)
            or (task == "class" and label_codes.is_finer_code(column, y, owners))
        ]
        if codes:
            notes.append(f"The columns {codes} only restate the target, so they are no inputs.")
        if len(columns) > len(codes) + 1 and all(log.starts_with_clock for log in read):
            notes.append(f"{columns[0]!r} only rises, as a time does, so it is no input.")
            return [*codes, columns[0]]
        return codes

    def _require_like(
        self, table: Table, first: Table, columns: list[str], others: list[str]
    ) -> None:
        """Refuses a file whose signals cannot be matched with those of the first."""
        if table.has_header and first.has_header:
            own = [] if self.params.columns else sensor_logs.signals(table, others)
            is_alike = {*map(column_key, own)} <= {*map(column_key, columns)}
        else:
            is_alike = table.names == first.names
        if not is_alike:
            self._fail(
                f"'{table.path}' has the columns {table.names}, but '{first.path}' has "
                f"{first.names}. Give the files the same header, or set `columns` to shared ones."
            )

    def _targets(
        self, read: Sequence[Recording], label_columns: list[str]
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

    def _divide_windows(
        self, found: Layout, read: Sequence[Recording], y: np.ndarray, validation_share: float
    ) -> np.ndarray:
        """Returns the split of each window."""
        has_classes, owners = self.params.task == "class", recordings.owners(read)
        paths = [log.file.path.relative_to(self._root) for log in read]
        classes = [set(log.targets) if has_classes else set() for log in read]
        who = [log.subject for log in read]
        who = who if any(who) else subjects.in_paths(paths, classes, reads_names=has_classes)
        copies = division.overlap_groups([log.digests for log in read])
        windows = [
            dataclasses.replace(read[owner].file, label=str(label))
            for owner, label in zip(owners, targets.strata(y), strict=True)
        ]
        who = [who[owner] for owner in owners]
        chosen = self._divide(found, windows, copies[owners], who, validation_share)
        if TEST not in chosen:
            self._fail(
                f"test_share={self.params.test_share} of {len(found.files)} files leaves none to "
                "test on, as windows of one file never go to two splits, nor do files that repeat "
                "each other's rows. Record more files, or raise test_share."
            )
        return chosen


def _column_note(first: Table, columns: list[str], label_columns: list[str]) -> str:
    used = {*map(column_key, columns + label_columns)}
    others = [name for name in first.names if column_key(name) not in used]
    return (
        f"The inputs are the columns {columns}"
        + (f", and the targets {label_columns}" if label_columns else "")
        + (f". Set `columns` to use any of {others}." if others else ".")
    )


def _label_column(first: Table, found: Layout) -> list[str]:
    """Returns a column whose name says that it holds the class, unless folders give the classes."""
    folders = {file.path.parent.name for file in found.files}
    if sum(not split_named(name) for name in folders) > 1:
        return []
    return [name for name in sensor_logs.LABEL_NAMES if first.has(name)][:1]


def _standardized(splits: Splits, mean: np.ndarray, std: np.ndarray) -> Splits:
    def apply(examples: tf.data.Dataset) -> tf.data.Dataset:
        return examples.map(lambda x, y: ((x - mean.astype("f")) / std.astype("f"), y))

    validation = None if splits.validation is None else apply(splits.validation)
    return dataclasses.replace(
        splits, train=apply(splits.train), test=apply(splits.test), validation=validation
    )
