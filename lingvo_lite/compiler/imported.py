"""A model that comes as a finished graph, and has no layers to trace."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import keras

from lingvo_lite.compiler.recipe import Recipe
from lingvo_lite.compiler.tracing.traced_graph import TracedGraph
from lingvo_lite.tflite.app_metadata import AppMetadata


class ImportedModel(keras.Model):
    """An importer supplies the graph, and a `call` that runs the original for the check.

    Attributes:
        peer: What the report calls the original.
        rounds: Whether a call rounds, which it does not within `unrounded`.
    """

    peer: str
    rounds: bool

    def to_graph(self, recipe: Recipe, samples: Sequence[Any]) -> TracedGraph:
        """Returns the float graph. It comes before any call."""
        raise NotImplementedError

    def unrounded(self) -> AbstractContextManager[None]:
        """Within this context, a call computes in float throughout, as the graph does."""
        raise NotImplementedError

    def app_metadata(self, stated: AppMetadata, is_streamed: bool) -> AppMetadata:
        """Returns what the original tells apps, with what the user has `stated` in its place."""
        raise NotImplementedError

    def own_metadata(self) -> Mapping[str, object]:
        """Returns the entries of this package's own record that outlast a new export."""
        raise NotImplementedError
