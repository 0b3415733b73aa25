"""The data structure under Params: named values with help texts, addressed by paths."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams import keys, registry

Self = TypeVar("Self", bound="Tree")


class FrozenError(TypeError, UserError):
    """It is a TypeError as in Lingvo, and a ValueError like any mistake."""


class Tree:
    """Holds only names that were defined, and refuses any other with a suggestion."""

    _values: dict[str, Any]
    _docs: dict[str, str]
    _frozen: bool

    def __init__(self) -> None:
        self.__dict__.update(_values={}, _docs={}, _frozen=False)

    def Define(self, name: str, default_value: Any, description: str) -> None:
        """Adds the parameter `name`, with its default and its help text."""
        self._require_unfrozen(name)
        if not isinstance(name, str) or not keys.NAME.fullmatch(name) or name in self.__dict__:
            raise UserError(f"{name!r} cannot name a parameter: use [a-z_][a-z0-9_]*.")
        if name in self._values:
            raise keys.UnknownKeyError(
                f"Parameter {name!r} is already defined. Use Set to change it."
            )
        self._values[name] = default_value
        self._docs[name] = description

    def Set(self: Self, /, **values: Any) -> Self:
        """Assigns values without copying them, and returns self. A key may be a path: `a[0].b`."""
        self._require_unfrozen(", ".join(values))
        for key, value in values.items():
            owner, name = self._locate(key)
            owner._values[name] = value
        return self

    def Get(self, key: str) -> Any:
        """Returns the value at a path."""
        return self._follow(keys.parse(key), key)

    def Delete(self: Self, *paths: str) -> Self:
        """Removes the parameters at the given paths."""
        self._require_unfrozen(", ".join(paths))
        for key in paths:
            owner, name = self._locate(key)
            del owner._values[name], owner._docs[name]
        return self

    def Copy(self: Self) -> Self:
        """Returns a copy that is deep through Params, lists, tuples, dicts and arrays."""
        twin = object.__new__(type(self))
        twin.__dict__.update(
            _values=_copy(self._values), _docs=dict(self._docs), _frozen=self._frozen
        )
        return twin

    def Freeze(self) -> None:
        """Makes every later change raise a TypeError. Nested Params are not frozen."""
        self.__dict__["_frozen"] = True

    def IterParams(self) -> Iterator[tuple[str, Any]]:
        """Yields the top level's `(name, value)` pairs in order of definition."""
        return iter(list(self._values.items()))

    def __getattr__(self, name: str) -> Any:
        # `copy` and `pickle` look for such names.
        if name.startswith("__") or "_values" not in self.__dict__:
            raise AttributeError(name)
        self._require_defined(name, name)
        return self._values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self.Set(**{name: value})

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._values]

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and equal(self._values, other._values)

    def _require_unfrozen(self, key: str) -> None:
        if self._frozen:
            raise FrozenError(f"Cannot change {key!r}: these Params are frozen.")

    def _require_defined(self, name: str, key: str) -> None:
        if name not in self._values:
            where = "" if name == key else f" in {key!r}"
            hint = wording.suggest(name, self._values)
            raise keys.UnknownKeyError(f"Unknown parameter {name!r}{where}. {hint}")

    def _locate(self, key: str) -> tuple["Tree", str]:
        """Returns the Params that hold the last part of `key`, and that part."""
        *parents, last = keys.parse(key)
        if last.item is not None:
            raise keys.UnknownKeyError(f"{key!r} ends in an index. Set all of {last.name!r}.")
        self._follow([*parents, last], key)
        return self._follow(parents, key), last.name

    def _follow(self, segments: list[keys.Segment], key: str) -> Any:
        value: Any = self
        for segment in segments:
            if not isinstance(value, Tree):
                raise keys.UnknownKeyError(
                    f"Cannot reach {segment.name!r} in {key!r}: what comes before it is "
                    f"{value!r:.60}, not Params."
                )
            value._require_defined(segment.name, key)
            value = value._values[segment.name]
            if segment.item is not None:
                try:
                    value = (dict(value) if is_named_list(value) else value)[segment.item]
                except (LookupError, TypeError):
                    raise keys.UnknownKeyError(
                        f"{key!r}: {segment.name!r} has no item {segment.item!r}."
                    ) from None
        return value


def is_named_list(value: Any) -> bool:
    """Whether `value` is a non-empty sequence of `(name, Params)` pairs."""
    return _holds_only(value, tuple) and all(
        len(pair) == 2 and isinstance(pair[0], str) and isinstance(pair[1], Tree) for pair in value
    )


def children(value: Any) -> dict[str, Tree]:
    """Returns the Params that `value` consists of, keyed by the index that a path gives each."""
    if isinstance(value, Tree):
        return {"": value}
    if _holds_only(value, Tree):
        return {f"[{i}]": item for i, item in enumerate(value)}
    if is_named_list(value):
        return {f"[{name}]": item for name, item in value}
    if (
        isinstance(value, dict)
        and _holds_only([*value], str)
        and _holds_only([*value.values()], Tree)
    ):
        return {f"[{name!r}]": item for name, item in value.items()}
    return {}


def leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yields `(path, value, help text)` for every value that is not made of Params."""
    for name, value in tree.IterParams():
        nested = children(value)
        if not nested:
            yield prefix + name, value, tree._docs[name]
        for index, child in nested.items():
            yield from leaves(child, f"{prefix}{name}{index}.")


def equal(a: Any, b: Any) -> bool:
    """Compares by value, also arrays, NaN and registered objects such as regularizers."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(equal(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        # Text does not record whether Params stood in a list or in a tuple.
        same_kind = isinstance(a, list) == isinstance(b, list) or _holds_only(a, Tree)
        return same_kind and len(a) == len(b) and all(map(equal, a, b))
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    if type(a) is type(b) and registry.is_registered(type(a)) and hasattr(a, "get_config"):
        return equal(a.get_config(), b.get_config())
    return bool(a == b or (a != a and b != b))


def _holds_only(value: Any, kind: type) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) > 0
        and all(isinstance(item, kind) for item in value)
    )


def _copy(value: Any) -> Any:
    if isinstance(value, Tree):
        return value.Copy()
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    # Other objects, such as data sets, are shared: many cannot be copied.
    is_container = isinstance(value, list | tuple | dict | set | np.ndarray)
    return copy.deepcopy(value) if is_container else value
