"""The outputs and weights of a Keras model's layers, to dump or to compare a folder with."""

from collections.abc import Mapping

import keras
import numpy as np

from lingvo_lite import ops
from lingvo_lite.common.names import UniqueNames
from lingvo_lite.compiler.evaluate import in_float
from lingvo_lite.compiler.rewrites.settle_quantization import settle_quantization
from lingvo_lite.compiler.tracing import tracer
from lingvo_lite.compiler.tracing.float32_policy import float32_compute
from lingvo_lite.dumps.references import Arrays
from lingvo_lite.ir.graph import Node, Tensor


class ModelReference:
    """A model's layers as they stand, before any rewrite."""

    def __init__(self, model: keras.Model) -> None:
        self.keras_model = model
        with float32_compute(model):
            self._graph = tracer.trace(model)
        settle_quantization(self._graph)
        self.interface, self.inputs = self._graph.input_interface, list(self._graph.inputs)
        self._results = self._named_results()
        self.scales = {name: t.quant.scale for name, t in self._results.items() if t.quant}

    def _named_results(self) -> dict[str, Tensor]:
        unique, results = UniqueNames(), {}
        for name in self.interface.names:
            unique.claim(name)
        for node in self._graph.nodes():
            is_inner = all(
                t.readers and all(reader.origin.path == node.origin.path for reader in t.readers)
                for t in node.outputs
            )
            # A flattened image has the same values, in an order that depends on the layout.
            if not is_inner and node.inputs and _unflattened(node.output) is node.output:
                for tensor in node.outputs:
                    results[unique.claim(node.origin.path[-1])] = tensor
        return results

    def _arrays(self) -> dict[str, tuple[Node, str]]:
        return {
            f"{node.name}.{'weights' if field == 'kernel' else field}": (node, field)
            for node in self._graph.nodes()
            for field, value in vars(node.op).items()
            if isinstance(value, np.ndarray)
        }

    def weights(self) -> Arrays:
        found = {}
        for name, (node, field) in self._arrays().items():
            value = getattr(node.op, field)
            if field == "kernel" and isinstance(node.op, ops.Dense):
                value = value.reshape(*_unflattened(node.input).shape[node.input.rank - 1 :], -1)
            found[name] = np.moveaxis(value, -1, 0) if field == "kernel" else value
        return found

    def run(self, batch: list[np.ndarray], weights: Mapping[str, np.ndarray]) -> Arrays:
        own = {node: node.op for node in self._graph.nodes()}
        for name, (node, field) in self._arrays().items():
            if name in weights:
                value = np.moveaxis(weights[name], 0, -1) if field == "kernel" else weights[name]
                shape = getattr(node.op, field).shape
                node.op = node.op.replace(**{field: value.reshape(shape).astype(np.float32)})
        with float32_compute(self.keras_model):
            values = in_float.run_as_trained(self._graph, batch, list(self._results.values()))
        for node, op in own.items():
            node.op = op
        return dict(zip(self._results, map(np.asarray, values), strict=True))


def _unflattened(tensor: Tensor) -> Tensor:
    """Returns the image that `tensor` flattens, or `tensor` itself if it flattens none."""
    node = tensor.producer
    if not (node and isinstance(node.op, ops.Reshape) and tensor.rank == 2):
        return tensor
    keeps_batch = node.op.shape[0] == 0 and None not in node.input.shape[1:]
    return node.input if keeps_batch and not isinstance(node.input.op, ops.Transpose) else tensor
