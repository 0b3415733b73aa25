"""What a dump is made from, or held against: a Keras model, or a TFLite file."""

from collections.abc import Mapping
from typing import Any, Protocol

import keras
import numpy as np

from lingvo_lite import files, ops
from lingvo_lite.graph import tracing
from lingvo_lite.graph.ir import Node, Tensor
from lingvo_lite.graph.precision import float32_compute
from lingvo_lite.graph.rewrites.settle_quantization import settle_quantization
from lingvo_lite.interface import Interface, UniqueNames
from lingvo_lite.quant.simulation import Simulation
from lingvo_lite.runtime.runner import LoadedFile
from lingvo_lite.tflite.ports import Port

Arrays = dict[str, np.ndarray]


class Reference(Protocol):
    """All its arrays have their channels last, and a kernel has its filters first."""

    interface: Interface
    inputs: list[Any]
    """The `shape` and `dtype` of each."""
    steps: dict[str, float]
    """The quantization step of each layer that has one."""

    def weights(self) -> Arrays: ...

    def run(self, batch: list[np.ndarray], weights: Mapping[str, np.ndarray]) -> Arrays:
        """Returns each layer's output, with `weights` in place of its own."""


class ModelReference:
    """A model's layers as they stand, before any rewrite."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        with float32_compute(model):
            self._graph = tracing.trace(model)
        settle_quantization(self._graph)
        self.interface, self.inputs = self._graph.input_interface, self._graph.inputs
        grids = {tensor: tensor.quant for tensor in self._graph.tensors() if tensor.quant}
        self._simulation = Simulation(self._graph, grids)
        self._results = self._named_results()
        self.steps = {name: t.quant.scale for name, t in self._results.items() if t.quant}

    def _named_results(self) -> dict[str, Tensor]:
        unique, results = UniqueNames(), {}
        for name in self.interface.names:
            unique.claim(name)
        for node in self._graph.nodes():
            is_inner = all(
                t.readers and all(reader.within == node.within for reader in t.readers)
                for t in node.outputs
            )
            # A flattened image has the same values, in an order that depends on the layout.
            if not is_inner and node.inputs and _unflattened(node.output) is node.output:
                for tensor in node.outputs:
                    results[unique.claim(node.within[-1])] = tensor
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
        with float32_compute(self._model):
            values = self._graph.values(
                self._simulation.rounded_inputs(batch), self._simulation.step
            )
        for node, op in own.items():
            node.op = op
        return {name: np.asarray(values[tensor]) for name, tensor in self._results.items()}


def _unflattened(tensor: Tensor) -> Tensor:
    """Returns the image that `tensor` is the flat form of, since its layout shows there."""
    is_flat = isinstance(tensor.op, ops.Reshape) and tensor.rank == 2
    source = tensor.producer.input if is_flat else tensor
    keeps_rows = is_flat and tensor.op.shape[0] == 0 and None not in source.shape[1:]
    return source if keeps_rows and not isinstance(source.op, ops.Transpose) else tensor


class FileReference:
    """A TFLite file's tensors, as real values."""

    def __init__(self, path: files.PathLike) -> None:
        self._loaded = LoadedFile(files.read(path), f"'{path}'", keeps_tensors=True)
        self.interface, self.inputs = self._loaded.interface("inputs"), self._loaded.inputs
        file = self._loaded.file
        names = file.result_names()
        self._ports = {i: Port(names[i], (), file.dtype(i), file.quant(i)) for i in names}
        self.steps = {port.name: port.quant.scale for port in self._ports.values() if port.quant}

    def weights(self) -> Arrays:
        return {}

    def run(self, batch: list[np.ndarray], weights: Mapping[str, np.ndarray]) -> Arrays:
        self._loaded.run_once(batch)
        return {p.name: p.decode(self._loaded.engine.tensor(i)) for i, p in self._ports.items()}
