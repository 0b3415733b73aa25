"""Finds what a model's trainable copy, made by `quantize` or `shrink`, will train differently."""

import keras

from lingvo_lite.common import wording
from lingvo_lite.ir.graph import Graph
from lingvo_lite.ir.origin import Source
from lingvo_lite.layers.keras_internals import sublayers


def lost_training_rules(model: keras.Model, graph: Graph) -> list[str]:
    """Returns a warning for each loss. `graph` is the model as it was traced for training."""
    notes = [
        f"The activity_regularizer of layer {layer.name!r} is not carried over. Put an "
        "ActivityRegularization layer behind it."
        for layer in sublayers(model, recursive=True)
        if layer.activity_regularizer and not isinstance(layer, keras.layers.ActivityRegularization)
    ]
    # A layer that passes through has no source, and is copied with all its settings.
    sources = {node.name: node.source for node in graph.nodes() if node.source}
    if names := [name for name, source in sources.items() if _trains_adapters(source)]:
        notes.append(
            f"LoRA is not carried over in {_listed(names)}. The adapters are merged into the "
            "table, which stays frozen. Finish the LoRA training of embeddings first."
        )
    if names := [name for name, source in sources.items() if _renormalizes(source)]:
        notes.append(
            f"Batch renormalization (renorm=True) is not carried over in {_listed(names)}. Plain "
            "batch norm trains in its place, which suffers on small batches. To keep the moving "
            "statistics, set trainable=False on those layers."
        )
    return notes


def _trains_adapters(source: Source) -> bool:
    is_trained = "table" in source.weights and source.layer.trainable
    return is_trained and getattr(source.layer, "lora_enabled", False)


def _renormalizes(source: Source) -> bool:
    is_trained = source.layer.trainable and not source.is_inference_only
    return is_trained and getattr(source.layer, "renorm", False)


def _listed(names: list[str]) -> str:
    return wording.first_few(map(repr, names), 5)
