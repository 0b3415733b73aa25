"""The weights of a `.keras` or `.weights.h5` file, which lie in a tree of groups.

A layer's group holds its own arrays, and a group for each attribute that holds other layers. In a
list of layers, a group is named by its layer's class and a rising number.
"""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

import h5py

from lingvo_lite.importers.keras2 import archive, tfmot
from lingvo_lite.importers.keras2.archive import MODELS, Config


@dataclasses.dataclass
class Group:
    arrays: list[h5py.Dataset] = dataclasses.field(default_factory=list)
    children: dict[str, "Group"] = dataclasses.field(default_factory=dict)

    def all_arrays(self) -> Iterator[h5py.Dataset]:
        yield from self.arrays
        for child in self.children.values():
            yield from child.all_arrays()

    def by_class(self) -> dict[str, list["Group"]]:
        """Returns the groups of a list, in order. Keras 2.13 and 2.14 skip some numbers."""
        found = collections.defaultdict(list)
        for name in sorted(self.children, key=lambda name: (len(name), name)):
            found[class_key(re.sub(r"_\d+$", "", name))].append(self.children[name])
        return found


def class_key(name: str) -> str:
    """Is the same for a class and for its groups."""
    return name.rpartition(">")[2].replace("_", "").lower()


def read(file: h5py.File, model: Config) -> Group:
    """Returns the model's group. The children of each model in it are keyed by their names."""
    root = Group()

    def add(path: str, member: Any) -> None:
        *names, last = re.split(r"[/\\]", path)  # On Windows, Keras joins names with a backslash.
        is_array = isinstance(member, h5py.Dataset)
        if "optimizer" in names or not (is_array or last == "vars"):
            return
        group = root
        for name in names[:-1] if is_array else names:
            group = group.children.setdefault(name, Group())
        if is_array:
            group.arrays.append(member)

    file.visititems(add)
    archive.require_plain(list(root.all_arrays()))
    _sort(root)
    return _named(model, root, {})


def _sort(group: Group) -> None:
    group.arrays.sort(key=lambda array: int(array.name.rpartition("/")[2]))
    for child in group.children.values():
        _sort(child)


def _named(entry: Config, group: Group, seen: dict[str, Group]) -> Group:
    if entry["class_name"] == "TimeDistributed" and "is_pruned" not in entry:
        inner = _named(entry["config"]["layer"], group.children.get("layer", Group()), seen)
        return Group(children={"layer": inner})
    if entry["class_name"] not in MODELS:
        return group
    listed = group.children.get("layers") or group.children.get("_layer_checkpoint_dependencies")
    waiting = (listed or Group()).by_class()
    entries = {archive.name_of(layer): layer for layer in entry["config"]["layers"]}
    counts = collections.Counter(map(_key_of, entries.values()))
    # A layer that two models share has a group only where Keras came to it first.
    has_shared = {key for key, count in counts.items() if count > len(waiting[key])}
    named = Group()
    for name, layer in entries.items():
        key = _key_of(layer)
        identity = f"{key}/{name}"
        if key in has_shared and identity in seen:
            named.children[name] = seen[identity]
        elif waiting[key]:
            named.children[name] = seen[identity] = _named(layer, waiting[key].pop(0), seen)
    return named


def _key_of(entry: Config) -> str:
    return class_key(tfmot.PRUNING_WRAPPER if "is_pruned" in entry else entry["class_name"])


def in_order(listed: Group, layers: Iterable[Any]) -> Iterator[tuple[Any, Group]]:
    """Pairs the layers of a list with their groups."""
    waiting = listed.by_class()
    for layer in layers:
        if found := waiting[class_key(type(layer).__name__)]:
            yield layer, found.pop(0)
