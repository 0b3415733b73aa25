"""Shows the values of a graph's tensors, by running it as a file on LiteRT."""

from collections.abc import Iterable, Iterator

import numpy as np

from lingvo_lite.common.nests import Batch
from lingvo_lite.compiler.legalize.stage import compile_graph
from lingvo_lite.compiler.recipe import Options
from lingvo_lite.compiler.to_builtins import write
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.runtime.runner import LoadedFile

_VALUES_AT_ONCE = 1 << 21


class Probe:
    """A file whose outputs are `tensors`. That is many times as fast as running the graph."""

    def __init__(self, graph: Graph, tensors: Iterable[Tensor], options: Options) -> None:
        self._tensors = list(tensors)
        tapped, twins = graph.copy()
        tapped.outputs = [twins[tensor] for tensor in self._tensors]
        compile_graph(tapped, options)
        self._loaded = LoadedFile(write(tapped).content, f"model {graph.name!r}", time_limit="auto")

    def __call__(self, batch: Batch) -> Batch:
        return self._loaded.run_once(batch)

    def values(self, batches: Iterable[Batch]) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Yields each tensor with its values. Those of many small runs come as one array."""
        runs: list[Batch] = []
        for batch in batches:
            run = list(map(np.atleast_1d, self(batch)))
            if runs and [y.shape for y in run] != [y.shape for y in runs[0]]:
                yield from self._joined(runs)
            runs.append(run)
            if len(runs) * sum(y.size for y in run) >= _VALUES_AT_ONCE:
                yield from self._joined(runs)
        yield from self._joined(runs)

    def _joined(self, runs: list[Batch]) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Yields the values in `runs`, and empties that list."""
        for tensor, parts in zip(self._tensors, zip(*runs, strict=True), strict=False):
            yield tensor, parts[0] if len(parts) == 1 else np.concatenate(parts)
        runs.clear()
