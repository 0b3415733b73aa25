"""What a traced graph tells about its model without being run."""

import keras

from lingvo_lite import ops
from lingvo_lite.ir.graph import Graph, Tensor


def keeps_examples_apart(graph: Graph) -> bool:
    """Whether no op can let one example of a batch affect another. False means unknown."""
    batched = set(graph.inputs)
    for node in graph.nodes():
        for tensor in batched.intersection(node.inputs):
            is_broadcast = isinstance(node.op, ops.Binary) and tensor.rank != node.output.rank
            if is_broadcast or 0 in node.op.mixed_axes(tensor.rank):
                return False
            batched.update(node.outputs)
    return batched.issuperset(graph.outputs) and all(t.shape[:1] == (None,) for t in batched)


def gives_classes(model: keras.Model, output: Tensor) -> bool:
    """Whether `output` holds class ids or their scores, going by the last op and the loss."""
    while isinstance(output.op, ops.Reshape | ops.Requantize | ops.Upsample) and output.producer:
        output = output.producer.input
    op, loss = output.op, getattr(model, "loss", None)
    if isinstance(op, ops.ArgExtreme):
        return True
    if not output.is_float or output.rank < 2:
        return False
    has_several = (output.shape[-1] or 0) > 1
    is_probability = op is not None and op.builtin in ("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC")
    loss_name = loss if isinstance(loss, str) else getattr(loss, "name", None)
    if loss_name := loss_name or getattr(loss, "__name__", None):
        is_for_classes = any(word in loss_name.lower() for word in ("entropy", "hinge", "dice"))
        if is_for_classes or loss_name.lower().startswith(("mean", "mse", "mae", "huber")):
            return is_for_classes and (has_several or is_probability)
    if isinstance(op, ops.Reduce | ops.Pool) and output.producer:
        op = output.producer.input.op
    are_logits = isinstance(op, ops.Linear) and op.activation == "NONE"
    return is_probability or (has_several and are_logits)


def layer_of(output: Tensor) -> str:
    """Returns the name of the layer that computes `output`."""
    node = output.producer
    while node and isinstance(node.op, ops.Requantize) and node.input.producer:
        node = node.input.producer
    return node.name if node else "input"
