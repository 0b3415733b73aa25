"""Inputs for calibration and for the check: the user's, or random ones."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Tensor, Value
from lingvo_lite.interface import Batch, conform, fill, leaves

MAX_EXAMPLES = 1024
_ELEMENTS_PER_BATCH = 1 << 19


def gather(samples: object) -> list[object]:
    """Returns the batches of a data set, without labels, or `samples` as the only batch."""
    if samples is None:
        return []
    if isinstance(samples, keras.utils.PyDataset):
        count = samples.num_batches or MAX_EXAMPLES
        elements: Iterable[object] = (samples[index] for index in range(count))
    elif isinstance(samples, tf.data.Dataset | Iterator):
        elements = samples
    else:
        return [samples]
    batches, examples = [], 0
    for element in elements:
        x = keras.utils.unpack_x_y_sample_weight(element)[0] if type(element) is tuple else element
        arrays = [np.asarray(leaf) for _, leaf in leaves(x)]
        batches.append(fill(x, arrays))
        examples += len(np.atleast_1d(arrays[0]))
        if examples >= MAX_EXAMPLES:
            break
    if not batches:
        raise ValueError("`samples` is an empty data set. Give a few hundred real inputs.")
    return batches


class Samples:
    """At most MAX_EXAMPLES real inputs, checked against a graph."""

    def __init__(self, batches: Sequence[object], graph: Graph) -> None:
        self._shapes = [tensor.shape for tensor in graph.inputs]
        conformed = [conform(batch, graph.input_interface, graph.inputs) for batch in batches]
        # Only batches of equal sizes can be joined: sequences may differ in length.
        runs = itertools.groupby(conformed, lambda batch: [x.shape[1:] for x in batch])
        self._runs = [_thinned(list(map(_join, zip(*run, strict=True)))) for _, run in runs]
        for run in self._runs:
            for name, tensor, array in zip(
                graph.input_interface.names, graph.inputs, run, strict=True
            ):
                if (
                    tensor.shape[:1] == graph.inputs[0].shape[:1]
                    and array.shape[:1] != run[0].shape[:1]
                ):
                    raise ValueError(
                        f"`samples` has {len(array)} examples for {name!r} and {len(run[0])} for "
                        "the first input. Give the same number for each."
                    )
                if tensor.is_float and not np.isfinite(array).all():
                    raise ValueError(f"`samples` for {name!r} hold NaN or infinity. Remove those.")

    def batches(
        self, shapes: Sequence[ops.Shape] | None = None, rows: int = MAX_EXAMPLES
    ) -> list[Batch]:
        """Returns about the first `rows` examples, in batches of the sizes that `shapes` fix."""
        shapes = shapes or self._shapes
        batches: list[Batch] = []
        for run in self._runs:
            count = len(np.atleast_1d(run[0]))
            free_size = min(count, rows, max(1, _ELEMENTS_PER_BATCH * count // run[0].size))
            sizes = [shape[0] or free_size if shape else 1 for shape in shapes]
            for index in range(-(-min(count, rows) // sizes[0])):
                batches.append(
                    [_examples(x, index * n, n) for x, n in zip(run, sizes, strict=True)]
                )
            rows -= count
            if rows <= 0:
                break
        return batches

    def split(self, share: float, most: int) -> tuple["Samples", "Samples"]:
        """Returns the examples to keep and those to set aside, which are drawn from all over.

        About `share` of them are set aside, and at most `most`. Whole batches stay together if the
        model fixes its batch size. With a single example or batch, nothing is set aside.
        """
        size = self._shapes[0][0] if self._shapes[0] else None
        is_whole = [len({x.shape[:1] for x in run}) > 1 or not run[0].ndim for run in self._runs]
        units = [
            1 if whole else -(-len(run[0]) // (size or 1))
            for run, whole in zip(self._runs, is_whole, strict=True)
        ]
        total = sum(units)
        count = min(max(1, round(share * total)), max(1, most // (size or 1)), max(0, total - 1))
        is_aside = np.zeros(total, bool)
        is_aside[((np.arange(count) + 0.5) * total / max(count, 1)).astype(int)] = True
        kept, aside = copy.copy(self), copy.copy(self)
        kept._runs, aside._runs = [], []
        marks = np.split(is_aside, np.cumsum(units)[:-1]) if units else []
        for run, whole, marked in zip(self._runs, is_whole, marks, strict=True):
            for part, picked in ((kept, ~marked), (aside, marked)):
                if picked.any():
                    picks = ... if whole else picked.repeat(size or 1)[: len(run[0])]
                    part._runs.append([x[picks] for x in run])
        return kept, aside

    def __len__(self) -> int:
        return sum(len(np.atleast_1d(run[0])) for run in self._runs)


def random_batch(
    graph: Graph, shapes: Sequence[ops.Shape], open_size: int = 64, positive: bool = False
) -> Batch:
    """Returns seeded noise, with 2 for an open batch size and `open_size` for other open sizes."""
    rng = np.random.default_rng(0)
    batch = []
    for tensor, shape in zip(graph.inputs, shapes, strict=True):
        sizes = [size or (open_size if axis else 2) for axis, size in enumerate(shape)]
        noise = rng.standard_normal(sizes) if tensor.is_float else rng.integers(0, 2, sizes)
        batch.append(np.asarray(abs(noise) if positive else noise, tensor.dtype))
    return batch


def probe(graph: Graph, scale: float = 1) -> dict[Tensor, Value]:
    """Returns every tensor's value on noise, or an empty dict if the graph does not run on it."""
    noise = random_batch(graph, [tensor.shape for tensor in graph.inputs])
    noise = [x * scale if x.dtype.kind == "f" else x for x in noise]
    try:
        return graph.values(noise)
    except (ValueError, tf.errors.OpError):
        return {}


def _join(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _thinned(arrays: Batch) -> Batch:
    """Picks at most MAX_EXAMPLES at even distances, since data is often sorted by class."""
    counts = {x.shape[:1] for x in arrays}
    if len(counts) > 1 or not arrays[0].ndim or len(arrays[0]) <= MAX_EXAMPLES:
        return arrays
    picked = np.linspace(0, len(arrays[0]) - 1, MAX_EXAMPLES).astype(int)
    return [x[picked] for x in arrays]


def _examples(x: np.ndarray, start: int, count: int) -> np.ndarray:
    """Returns `count` examples from `start` on, and wraps around at the end of `x`."""
    return x.take(range(start, start + count), axis=0, mode="wrap") if x.ndim else x
