"""Paths into a Params tree, such as `blocks[0].heads['x'].dim`."""

import ast
import re
from typing import NamedTuple

from lingvo_lite.common.errors import UserError

NAME = re.compile(r"[a-z_][a-z0-9_]*")
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
MAX_DEPTH = 64
_SEGMENT = re.compile(rf"(\w+)(?:\[({QUOTED}|[^\]]+)\])?(?:\.(?=.)|$)")


class UnknownKeyError(AttributeError, UserError):
    """A key that is unknown, or taken. It is also an AttributeError, as in Lingvo."""


class Segment(NamedTuple):
    """One part of a path: a name, and an index into its value if the path has one."""

    name: str
    item: int | str | None = None

    def __str__(self) -> str:
        return self.name if self.item is None else f"{self.name}[{self.item!r}]"


def parse(key: str) -> list[Segment]:
    segments: list[Segment] = []
    position = 0
    while position < len(key) or not segments:
        match = _SEGMENT.match(key, position)
        if not match:
            raise UnknownKeyError(f"{key[:80]!r} is no key. Write it like a.b[0].c or a['x'].b.")
        if len(segments) == MAX_DEPTH:
            raise UserError(f"Key {key[:80]!r}... is nested more than {MAX_DEPTH} levels deep.")
        segments.append(Segment(match[1], _parse_index(match[2])))
        position = match.end()
    return segments


def _parse_index(text: str | None) -> int | str | None:
    if text is None:
        return None
    if re.fullmatch(QUOTED, text):
        try:
            return str(ast.literal_eval(text))
        except SyntaxError:
            raise UnknownKeyError(f"The index {text} is no valid string.") from None
    return int(text) if re.fullmatch(r"-?[0-9]+", text) else text
