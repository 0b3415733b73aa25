"""The examples that a source has read, and the account of them that a run begins with."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import rich.console
import rich.text
import tensorflow as tf

from lingvo_lite.common import tables
from lingvo_lite.data.files.listing import Skipped
from lingvo_lite.training.sources.log_inputs import LogInputs

TASKS = ("class", "labels", "values")

_MOST_CLASSES_SHOWN = 100
_MOST_PATHS_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Splits:
    """The examples that a data source has read, as unbatched `(float32 input, target)` pairs.

    `train` is reshuffled in every epoch. `print` shows the classes, their counts and the skipped
    files, and so does a rich console.

    Attributes:
        train: The training examples, as a `tf.data.Dataset`.
        test: The test examples.
        train_size: The number of training examples.
        classes: The names of the model's outputs, in every task.
        validation: The validation examples, or None.
        task: What a target is. For "class" it is an int32 index, for "labels" a float32 vector
            with a 1 for each class that applies, and for "values" a float32 vector to predict.
        counts: For "train", "validation" (if any) and "test", the examples of each class.
            In the task "values", every example counts for every output.
        sizes: The number of examples in each of those splits.
        skipped: The files that gave no example, each with its reason.
        notes: Sentences on how the data was read.
        normalization: The `(mean, std)` by which an app turns pixels into inputs, for pictures.
        run_files: Text that a run writes beside the model, by file name.
        is_balanced: Whether `train` draws rare classes more often than `counts` says.
        columns: For sensor logs, the inputs' `names`, and the `mean` and `std` that a model should
            remove. `columns.standardizing(network)` returns such a model.
    """

    train: tf.data.Dataset
    test: tf.data.Dataset
    train_size: int
    classes: list[str]
    validation: tf.data.Dataset | None = None
    task: str = "class"
    counts: Mapping[str, list[int]] = dataclasses.field(default_factory=dict)
    sizes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    skipped: Sequence[Skipped] = ()
    notes: Sequence[str] = ()
    normalization: tuple[float, float] | None = None
    run_files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_balanced: bool = False
    columns: LogInputs | None = None

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return tuple(self.train.element_spec[0].shape)

    def __rich__(self) -> rich.console.Group:
        rows = [
            [name, *(f"{counts[index]:,}" for counts in self.counts.values())]
            for index, name in enumerate(self.classes[:_MOST_CLASSES_SHOWN])
        ]
        if len(self.classes) > len(rows):
            rows.append([f"and {len(self.classes) - len(rows):,} more"])
        rows.append(["All examples", *(f"{size:,}" for size in self.sizes.values())])
        heading = "Output" if self.task == "values" else "Class"
        table = tables.table([heading], [split.capitalize() for split in self.counts], rows)
        return rich.console.Group(table, *map(rich.text.Text, [*self.notes, *self._skip_lines()]))

    def __str__(self) -> str:
        return tables.plain_text(self)

    def _skip_lines(self) -> Iterator[str]:
        by_reason = collections.defaultdict(list)
        for path, reason in self.skipped:
            by_reason[reason].append(path)
        for reason, paths in by_reason.items():
            yield f"Skipped {len(paths):,} ({reason}):"
            yield from (f"  {str(path)!r}" for path in paths[:_MOST_PATHS_SHOWN])
            if len(paths) > _MOST_PATHS_SHOWN:
                yield f"  and {len(paths) - _MOST_PATHS_SHOWN:,} more"


def count_classes(targets: np.ndarray, task: str, classes: int) -> list[int]:
    if task == "class":
        return list(map(int, np.bincount(targets, minlength=classes)))
    return list(map(int, targets.sum(0))) if task == "labels" else [len(targets)] * classes
