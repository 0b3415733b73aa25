"""Connects the layers that a Keras 2 config lists, nested models included."""

import collections
import contextlib
import dataclasses
import graphlib
import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from lingvo_lite.common.errors import UserError
from lingvo_lite.importers.keras2 import functions, graph_ops, layers, masks
from lingvo_lite.importers.keras2.archive import MODELS, Config, name_of
from lingvo_lite.importers.keras2.functions import unwrapped
from lingvo_lite.importers.keras2.weights import Part
from lingvo_lite.layers.keras_internals import calls_behind

MOST_DEPTH = 16
MOST_CALLS = 20_000

_FUNCTIONS = ("SlicingOpLambda", "TensorFlowOpLayer", "TFOpLambda")
_CONSTANT = "_CONSTANT_VALUE"
_WIDTHS = (
    "depth_multiplier",
    "filters",
    "input_dim",
    "key_dim",
    "num_heads",
    "output_dim",
    "units",
)


class LayerError(UserError):
    """An error whose message already names the layer."""


def build(entry: Config, widest: int, version: str) -> "Network":
    """Returns the model without its weights. No layer may be wider than `widest`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Layer .* was passed an input with a mask attached")
        return _Builder(widest, version).network(entry, None, 0)


@contextlib.contextmanager
def naming(entry: Config) -> Iterator[None]:
    try:
        yield
    except LayerError:
        raise
    except Exception as error:  # Keras has many ways to refuse a setting.
        cause = re.sub(r"\x1b\[\d+m|\s*Arguments received by[\s\S]*", "", str(error))
        cause = cause if isinstance(error, ValueError) else f"{type(error).__name__}: {cause}"
        kind = entry["class_name"].rpartition(">")[2]
        raise LayerError(f"{kind} {name_of(entry)!r}: {cause:.500}") from error


@dataclasses.dataclass
class Network(Part):
    parts: dict[str, tuple[Config, Part]] = dataclasses.field(default_factory=dict)
    inputs: Any = None
    """The inputs, as the config nests them. A nested model takes them as a flat list."""
    masked_inputs: list[bool] = dataclasses.field(default_factory=list)
    reads_masks: list[bool] = dataclasses.field(default_factory=list)
    """Which of the masks on its inputs a nested model needs. It takes those as further inputs."""
    masked_outputs: list[bool] = dataclasses.field(default_factory=list)
    """Which outputs have a mask. A nested model gives those masks as further outputs."""
    calls: int = 0


def _calls_in(part: Part) -> int:
    return part.calls if isinstance(part, Network) else sum(map(_calls_in, part.children))


def _is_link(value: Any) -> bool:
    """Whether `value` is `[layer, call, output]`, maybe followed by named arguments."""
    is_list = isinstance(value, list) and len(value) in (3, 4)
    return is_list and isinstance(value[0], str) and isinstance(value[1], int)


def _map_links(function: Callable[[list[Any]], Any], nest: Any) -> Any:
    if _is_link(nest):
        return function(nest)
    if isinstance(nest, dict):
        return {key: _map_links(function, value) for key, value in nest.items()}
    return [_map_links(function, value) for value in nest] if isinstance(nest, list) else nest


def _links(nest: Any) -> list[list[Any]]:
    found: list[list[Any]] = []
    _map_links(found.append, nest)
    return found


def _named_arguments(call: Any) -> Config:
    """Each link of a call repeats them."""
    return next((link[3] for link in _links(call) if link[3:]), {})


def _declared_input(entry: Config) -> Config | None:
    """Returns the config of the first layer, if that states the input's shape."""
    config = entry["config"]
    if entry["class_name"] not in MODELS:
        return config if config.get("batch_input_shape") else None
    return _declared_input((config if isinstance(config, list) else config["layers"])[0])


def _as_graph(entry: Config, given: Any) -> Config:
    """Returns the config of a Sequential model in the form of a Functional one."""
    config = entry["config"]
    config = {"layers": config} if isinstance(config, list) else config
    chain = [layer for layer in config["layers"] if layer["class_name"] != "InputLayer"]
    if given is not None:
        (x,) = _flat(given)
        known = {"batch_input_shape": x.shape, "dtype": x.dtype}
    elif shape := config.get("build_input_shape", entry.get("build_config", {}).get("input_shape")):
        known = {"batch_input_shape": shape}
    else:
        known = {}
    source: Config = _declared_input(entry) or known
    if not source:
        raise UserError("its input shape is unknown. In Keras 2, build it and save it again.")
    if config["layers"][0]["class_name"] != "InputLayer":
        source = source | {"name": f"{name_of(chain[0])}_input"}
    listed: Config = {
        source["name"]: {"class_name": "InputLayer", "config": source, "inbound_nodes": []}
    }
    first = last = [source["name"], 0, 0]
    for layer in chain:
        listed.setdefault(name_of(layer), layer | {"inbound_nodes": []})
        calls = listed[name_of(layer)]["inbound_nodes"]
        calls.append([last])
        last = [name_of(layer), len(calls) - 1, 0]
    return config | {"layers": [*listed.values()], "input_layers": [first], "output_layers": [last]}


class _Builder:
    def __init__(self, widest: int, version: str) -> None:
        self._widest = widest
        self._is_standalone = bool(re.fullmatch(r"2\.[0-3]\.\d+", version))  # Not tf.keras.
        self._shared: dict[int, Part] = {}
        self._masks: dict[int, tuple[Any, masks.Mask]] = {}  # Holding a tensor keeps its id unique.

    def _mask_of(self, x: Any) -> masks.Mask:
        return self._masks.get(id(x), (x, None))[1]

    def _set_masks(self, tensors: list[Any], has_mask: list[bool], found: list[Any]) -> None:
        for x, mask in zip(itertools.compress(tensors, has_mask), found, strict=True):
            self._masks[id(x)] = x, mask

    def _split_masks(self, tensors: list[Any]) -> tuple[list[bool], list[Any]]:
        """Returns which of the tensors have a mask, and those masks."""
        found = [self._mask_of(x) for x in tensors]
        return [mask is not None for mask in found], [mask for mask in found if mask is not None]

    def network(self, entry: Config, given: Any, depth: int) -> Network:
        """Builds a model. `given` is the input of its first call, if it is nested."""
        if depth > MOST_DEPTH:
            raise UserError(f"models are nested more than {MOST_DEPTH} deep, which is the limit.")
        config = _as_graph(entry, given) if entry["class_name"] == "Sequential" else entry["config"]
        network = Network(None, config.get("trainable", True))
        graph = _Graph(config)
        inputs = graph.inputs()
        if given is not None:
            network.inputs, inputs = inputs, _flat(inputs)
            network.masked_inputs, outer = self._split_masks(_arranged(given, inputs))
            own = [keras.Input(batch_shape=mask.shape, dtype=mask.dtype) for mask in outer]
            self._set_masks(inputs, network.masked_inputs, own)
        for layer_entry, index, first, named in graph.calls():
            with naming(layer_entry):
                result = self._call(network, layer_entry, first, named, depth)
            graph.record(layer_entry, index, result)
        outputs = graph.resolve(config["output_layers"])
        if given is not None:
            network.masked_outputs, made = self._split_masks(_flat(outputs))
            outputs = _flat(outputs) + made
            read = [*outputs, *(x for call in calls_behind(outputs) for x in call.inputs)]
            network.reads_masks = [any(x is mask for x in read) for mask in own]
            inputs += itertools.compress(own, network.reads_masks)
        _make_names_unique(_flat(outputs))
        name = layers.clean_name(name_of(entry))
        network.layer = keras.Model(unwrapped(inputs), unwrapped(outputs), name=name)
        network.children = [network.parts[n][1] for n in graph.entries if n in network.parts]
        return network

    def _call(self, network: Network, entry: Config, first: Any, named: Config, depth: int) -> Any:
        name, kind = name_of(entry), entry["class_name"]
        named = {key: value for key, value in named.items() if value is not None}
        network.calls += 1
        if kind in _FUNCTIONS:
            return self._call_function(entry, first, named)
        first = unwrapped(first)
        if name not in network.parts:
            if not depth:  # Each outermost layer has its own copy of shared weights in the file.
                self._shared.clear()
            network.parts[name] = entry, self._part(entry, first, depth)
        part = network.parts[name][1]
        network.calls += _calls_in(part)
        if network.calls > MOST_CALLS:
            raise UserError(f"the model has more than {MOST_CALLS:,} calls, which is the limit.")
        if isinstance(part, Network):
            return self._call_network(part, first, named)
        return self._call_layer(entry, part.layer, first, named)

    def _call_network(self, network: Network, first: Any, named: Config) -> list[Any]:
        inputs = _arranged(first, network.inputs)
        has_mask, given = self._split_masks(inputs)
        if "mask" in named:
            raise masks.refusal("it is a model that is called with mask=")
        if has_mask != network.masked_inputs:
            raise masks.refusal("it is a model that gets a mask in only some of its calls")
        inputs += itertools.compress(given, network.reads_masks)
        results = _flat(network.layer(unwrapped(inputs), **named))
        count = len(network.masked_outputs)
        self._set_masks(results, network.masked_outputs, results[count:])
        return results[:count]

    def _call_function(self, entry: Config, first: Any, named: Config) -> Any:
        if entry["class_name"] == "TensorFlowOpLayer":
            function, first, named = graph_ops.as_call(entry["config"], first)
        else:
            function = functions.find(entry["config"]["function"])
            named = functions.arguments(named)
        result = functions.call(function, first, named, layers.clean_name(name_of(entry)))
        mask = self._mask_of(first)
        is_cast = function in ("cast", "convert_to_tensor")
        if mask is not None and is_cast and result.dtype == first.dtype:
            self._masks[id(result)] = result, mask  # TensorFlow returned the very same tensor.
        return result

    def _call_layer(self, entry: Config, layer: Any, first: Any, named: Config) -> Any:
        if entry["class_name"] in layers.RECURRENT and isinstance(first, list):
            first, named = first[0], named | {"initial_state": first[1:]}
        if entry["class_name"].endswith("Attention") and entry["config"].get("causal"):
            named = named | {"use_causal_mask": True}
        if isinstance(first, list) and entry["class_name"] in layers.KEPT:
            first = [x if functions.is_tensor(x) else np.float32(x) for x in first]
        mask, first = self._mask_of(first), layers.prepared(entry, layer, first)
        self._masks[id(first)] = first, mask
        result, mask = masks.call(entry, layer, first, named, self._mask_of)
        # A pruning wrapper passes no mask on.
        for y in _flat(result) if mask is not None and "is_pruned" not in entry else ():
            is_state = entry["class_name"] in layers.RECURRENT and y.ndim < first.ndim
            self._masks[id(y)] = y, None if is_state else mask
        return result

    def _part(self, entry: Config, given: Any, depth: int) -> Part:
        key = entry.get("shared_object_id")
        if key in self._shared:
            return self._shared[key]
        if entry["class_name"] in MODELS:
            part: Part = self.network(entry, given, depth + 1)
        else:
            part = self._layer(entry, given, depth)
        part.name, part.is_pruned = name_of(entry), "is_pruned" in entry
        if key is not None:
            self._shared[key] = part
        return part

    def _layer(self, entry: Config, given: Any, depth: int) -> Part:
        config, children = entry["config"], []
        for key in _WIDTHS if entry["class_name"] in layers.KEPT else ():
            if (config.get(key) or 0) > self._widest:  # Building it could use up the memory.
                raise UserError(f"it has {key}={config[key]}, but no weight in the file has.")
        if self._is_standalone and config.get("interpolation") == "bilinear":
            raise UserError(
                "before version 2.4, Keras placed bilinear samples up to half a pixel from where "
                "it does now. Load the model in Keras 2.15, check its accuracy, and save it again."
            )

        def inner(wrapped: Config) -> Any:
            frame = keras.KerasTensor((None, *given.shape[2:]), given.dtype)
            children.append(part := self._part(wrapped, frame, depth + 1))
            if any(part.masked_outputs) if isinstance(part, Network) else masks.is_source(wrapped):
                raise masks.refusal("the layer inside it makes a mask")
            return part.layer

        return Part(layers.make(entry, inner), config.get("trainable", True), children)


def _make_names_unique(outputs: list[Any]) -> None:
    """Keras names the ops that we add by their kind, and a layer of the file may have that name."""
    operations = {id(call.operation): call.operation for call in calls_behind(outputs)}.values()
    taken = set()
    for operation in sorted(operations, key=lambda one: not isinstance(one, keras.Layer)):
        while operation.name in taken:
            operation.name += "_"
        taken.add(operation.name)


def _arranged(given: Any, inputs: Any) -> list[Any]:
    """Returns `given` as a list in the order of a model's `inputs`. Keras 2 took any nesting."""
    if isinstance(given, dict):
        names = sorted(inputs) if isinstance(inputs, dict) else [x.name for x in _flat(inputs)]
        given = [given[name] for name in names] if set(names) <= set(given) else given
    return _flat(given)


def _flat(nest: Any) -> list[Any]:
    return list(keras.tree.flatten(nest))


class _Graph:
    """The calls of one model, and the results of those that have been made."""

    def __init__(self, config: Config) -> None:
        self.entries = {name_of(entry): entry for entry in config["layers"]}
        self._config = config
        self._results: dict[tuple[str, int], list[Any]] = {}
        self._sources = {
            (name, index): [*_links(call), *_links(_named_arguments(call))]
            for name, entry in self.entries.items()
            for index, call in enumerate(entry["inbound_nodes"])
        }
        if len(self._sources) > MOST_CALLS:
            raise UserError(f"the model has more than {MOST_CALLS:,} calls, which is the limit.")
        # The calls of a nested model count from 0 or from 1, depending on how it was made.
        self._first_index: dict[str, int] = collections.defaultdict(lambda: 1)
        for name, index, *_ in _links([*self._sources.values(), config["output_layers"]]):
            is_model = name != _CONSTANT and self.entries[name]["class_name"] in MODELS
            self._first_index[name] = min(self._first_index[name], index if is_model else 0)

    def inputs(self) -> Any:
        declared = self._config["input_layers"]
        # Keras 3 wants each input of a dict to have the name of its key.
        items = declared.items() if isinstance(declared, dict) else ()
        keys = {link[0]: key for key, link in items if _is_link(link)}

        def make(link: list[Any]) -> keras.KerasTensor:
            config = self.entries[link[0]]["config"]
            if config.get("sparse") or config.get("ragged"):
                raise UserError(f"its input {link[0]!r} is sparse or ragged. Make it a dense one.")
            dtype = functions.dtype_of(str(config.get("dtype") or "float32"))
            name = layers.clean_name(keys.get(link[0], link[0]))
            x = keras.Input(batch_shape=config["batch_input_shape"], dtype=dtype, name=name)
            self._results[link[0], 0] = [x]
            return x

        return unwrapped(_map_links(make, declared))

    def calls(self) -> Iterator[tuple[Config, int, Any, Config]]:
        """Yields each call with its arguments, once those have been recorded."""
        needs: dict[tuple[str, int], list[tuple[str, int]]] = {}
        waiting = [self._key(link) for link in _links(self._config["output_layers"])]
        while waiting:  # This leaves out the calls that only `add_loss` and `add_metric` needed.
            if (key := waiting.pop()) not in needs:
                links = self._sources.get(key, [])
                needs[key] = [self._key(link) for link in links if link[0] != _CONSTANT]
                waiting += needs[key]
        for name, index in graphlib.TopologicalSorter(needs).static_order():
            if (name, index) in self._sources:
                call = self.entries[name]["inbound_nodes"][index]
                named = self.resolve(_named_arguments(call))
                yield self.entries[name], index, self.resolve(call), named

    def record(self, entry: Config, index: int, result: Any) -> None:
        leaves = _flat(result)
        is_sizes = not any(map(functions.is_tensor, leaves))  # Their list stands for one tensor.
        self._results[name_of(entry), index] = [result] if is_sizes else leaves

    def resolve(self, nest: Any) -> Any:
        def value(link: list[Any]) -> Any:
            return link[2] if link[0] == _CONSTANT else self._results[self._key(link)][link[2]]

        return _map_links(value, nest)

    def _key(self, link: list[Any]) -> tuple[str, int]:
        return link[0], link[1] - self._first_index[link[0]]
