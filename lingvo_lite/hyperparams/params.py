"""Params, and the base of the classes that are built from them."""

import html
from typing import Any, TypeVar

from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams import diff, reader, registry, tree, values

Self = TypeVar("Self", bound="Params")


class Params(tree.Tree):
    """A tree of named settings, each with a default and a help text.

    Example:
        >>> p = Params()
        >>> p.Define("rate", 0.1, "Learning rate.")
        >>> p.Set(rate=0.5).ToText()
        'rate : 0.5\\n'
    """

    def Instantiate(self) -> Any:
        """Builds the object that these Params describe, from a copy of them."""
        if "cls" not in self or not hasattr(self.cls, "Params"):
            raise UserError(
                "These Params have no `cls` to build. Start from a class's own, such as "
                "Conv2DLayer.Params()."
            )
        return self.cls._instantiate(self.Copy())

    def ToText(self) -> str:
        """Returns one `key : value` line for each setting, sorted by key."""
        spelled = {key: values.spell(value) for key, value, _ in tree.leaves(self)}
        return "".join(f"{key} : {spelled[key]}\n" for key in sorted(spelled))

    def FromText(self: Self, text: str) -> Self:
        """Merges `key : value` lines into these Params. On an error, nothing is changed.

        Raises:
            AttributeError: For an unknown key, with its line number.
            ValueError: For a malformed line or a value of the wrong kind, with its line number.
        """
        self._require_unfrozen("anything")
        reader.merge(self, text)
        return self

    @staticmethod
    def Load(text: str) -> "Params":
        """Builds Params from the complete text that `ToText()` wrote, here or in Lingvo.

        It runs no code from the text.

        Raises:
            ValueError: For a class that is not registered, an unknown key, a malformed value, or
                a feature of Lingvo that is not supported. The message gives the line number.
        """
        loaded: Params = reader.load(text)
        return loaded

    def TextDiff(self, other: "Params") -> str:
        """Lists the differing values: those of `self` after `>`, those of `other` after `<`."""
        return "".join(diff.diff_lines(self, other))

    def __repr__(self) -> str:
        return f"Params({', '.join(f'{name}={value!r}' for name, value in self.IterParams())})"

    def _repr_html_(self) -> str:
        def row(tag: str, *cells: str) -> str:
            opening = f'<{tag} style="text-align:left">'
            return f"<tr>{''.join(f'{opening}{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        rows = [row("td", key, values.spell(value), doc) for key, value, doc in tree.leaves(self)]
        return f"<table>{row('th', 'Parameter', 'Value', 'Help')}{''.join(rows)}</table>"


def text_with_help(params: Params) -> str:
    """Returns the lines of `ToText()`, each below its help text as a comment."""
    entries = []
    for key, value, description in sorted(tree.leaves(params), key=lambda leaf: leaf[0]):
        comments = "".join(f"# {line}\n" for line in str(description).splitlines())
        entries.append(f"{comments}{key} : {values.spell(value)}\n")
    return "".join(entries)


_Params = Params  # Inside Configurable, `Params` is the method.


class Configurable:
    """A class that is built from Params. Params text may name any subclass."""

    @classmethod
    def Params(cls) -> _Params:
        """Returns this class's parameters at their defaults."""
        p = _Params()
        p.Define("cls", cls, "The class that Instantiate() builds.")
        return p

    @classmethod
    def _instantiate(cls: Any, params: _Params) -> Any:
        return cls(params)


registry.register_family(Configurable)
