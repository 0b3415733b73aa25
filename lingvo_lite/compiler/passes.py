"""Runs the passes of a stage, and lets a check watch the graph between them."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from lingvo_lite.ir.graph import Graph
from lingvo_lite.ir.stage import Stage
from lingvo_lite.ir.validate import validate

Pass = Callable[[Graph], Iterable[str] | None]
"""Edits a graph. One that the report lists yields the name of each node that it changed."""
Passes = Sequence[Pass | tuple[Pass, ...]]
"""The passes in a tuple are repeated until none of them changes anything."""
Watcher = Callable[[str | None, Graph], None]
"""Gets the title of each pass that has run, or None when a stage has made its own copy."""

_WATCHER = contextvars.ContextVar[Watcher | None]("watcher", default=None)


@contextlib.contextmanager
def watching(watcher: Watcher | None) -> Iterator[None]:
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def run_stage(stage: Stage, graph: Graph, passes: Passes) -> Graph:
    """Returns what `passes` make of a copy of `graph`, which must then be fit for `stage`."""
    graph = graph.copy()
    if watcher := _WATCHER.get():
        watcher(None, graph)
    run(graph, passes)
    validate(graph, stage)
    return graph


def run(graph: Graph, passes: Passes) -> None:
    for entry in passes:
        if not isinstance(entry, tuple):
            _run_one(graph, entry)
            continue
        while sum(_run_one(graph, one) for one in entry):
            pass


def title(one: Pass) -> str:
    function = one.func if isinstance(one, functools.partial) else one
    return function.__name__.replace("_", " ").replace("micro", "Micro")


def _run_one(graph: Graph, one: Pass) -> bool:
    """Returns whether the pass has reported a change."""
    graph.sweep()
    with watching(None):  # The trial files that a pass compiles are not on the way to the file.
        names = list(one(graph) or ())
    graph.sweep()
    if names:
        graph.changes[title(one)] = list(dict.fromkeys(graph.changes.get(title(one), []) + names))
    if watcher := _WATCHER.get():
        watcher(title(one), graph)
    return bool(names)
