"""The names of a graph's nodes, which also name the tensors of its file.

A node is called `<layer>`, or `<layer>/<part>` if it is a further op of that layer. When a node is
replaced by several ops, their names end in `:` and perhaps a number.
"""

import re
from collections.abc import Iterable


def unexpanded(name: str) -> str:
    """Returns the name of the node that an op came from, so `conv/bn` for `conv/bn:2`."""
    return name.partition(":")[0]


def whole_layer(name: str) -> str:
    """Returns the name of the layer that a node is a part of, so `conv` for `conv/bn:2`."""
    return unexpanded(name).partition("/")[0]


class UniqueNames:
    """Hands out each name once, numbering the repeats."""

    def __init__(self) -> None:
        self._repeats: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._repeats:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._repeats[name] = 0
        return name


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """Returns a file name for each name, without a suffix. No two differ only in case."""
    unique, found = UniqueNames(), {}
    for name in names:
        stem = re.sub(r"[^\w.-]|^[.-]", "_", name.replace("/", "."), flags=re.ASCII)[:120]
        found[name] = stem + unique.claim(stem.lower())[len(stem) :]
    return found
