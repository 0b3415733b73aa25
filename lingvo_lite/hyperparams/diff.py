"""The differences between two Params trees, as text."""

from collections.abc import Iterator
from typing import Any

from lingvo_lite.hyperparams import tree

_ABSENT = object()


def diff_lines(a: Any, b: Any, indent: str = " ") -> Iterator[str]:
    """Yields the lines for two Params or two dicts."""
    left, right = (dict(x.IterParams()) if isinstance(x, tree.Tree) else x for x in (a, b))
    for key in sorted(left.keys() | right.keys(), key=lambda key: (type(key).__name__, key)):
        yield from _diff_value(key, left.get(key, _ABSENT), right.get(key, _ABSENT), indent)


def _diff_value(key: Any, a: Any, b: Any, indent: str) -> Iterator[str]:
    def both(kind: Any) -> bool:
        return isinstance(a, kind) and isinstance(b, kind)

    if tree.equal(a, b):
        return
    if both(tree.Tree) or both(dict):
        yield f"?{indent}{key}:\n"
        yield from diff_lines(a, b, indent + "  ")
    elif both(list | tuple) and not tree.equal(list(a), list(b)):
        for i in range(max(len(a), len(b))):
            left, right = (items[i] if i < len(items) else _ABSENT for items in (a, b))
            yield from _diff_value(f"{key}[{i}]", left, right, indent)
    else:
        for mark, value in ((">", a), ("<", b)):
            if value is not _ABSENT:
                yield f"{mark}{indent}{key}: {value}\n"
