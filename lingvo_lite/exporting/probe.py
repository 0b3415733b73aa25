"""Shows the values of a graph's tensors, by running it as a file on LiteRT."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lingvo_lite.exporting.backend import compile_graph
from lingvo_lite.exporting.options import Options
from lingvo_lite.graph.ir import Graph, Tensor
from lingvo_lite.graph.writing import write
from lingvo_lite.interface import Batch
from lingvo_lite.runtime.runner import LoadedFile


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

    def values(self, batches: Sequence[Batch]) -> Iterator[tuple[Tensor, np.ndarray]]:
        for batch in batches:
            yield from zip(self._tensors, self(batch), strict=True)
