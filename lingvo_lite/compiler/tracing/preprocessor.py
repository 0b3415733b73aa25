"""Notices a preprocessor that a model applies in `predict`, but not when it is called."""

import keras

from lingvo_lite.ir.graph import Graph


def preprocessor_notes(model: keras.Model, graph: Graph) -> list[str]:
    """Returns a warning if `model.preprocessor` is no part of `graph`, as in keras-hub's tasks."""
    preprocessor = getattr(model, "preprocessor", None)
    # Only a model with a `predict` of its own can apply something that its call does not.
    if preprocessor is None or (
        type(model).predict is keras.Model.predict
        and type(model).predict_step is keras.Model.predict_step
        and not isinstance(model, keras.Function | keras.Sequential)
    ):
        return []
    name = getattr(preprocessor, "name", type(preprocessor).__name__)
    if any(name in node.origin.path for node in graph.nodes()):
        return []
    return [
        f"Model {model.name!r} has the preprocessor {name!r}, which is not exported, because the "
        "model's call does not apply it. The file and `samples` take what "
        "`model.preprocessor(x)` returns. Apply it on the device, or put its layers in front of "
        "the model."
    ]
