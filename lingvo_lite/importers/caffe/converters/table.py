"""The converter of each Caffe layer type, with the fields that it reads."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Converter(NamedTuple):
    convert: Callable[..., Any]
    """Takes a Call and the bottoms, and returns a Blob or a list of them."""
    fields: dict[str, Any]


CONVERTERS: dict[str, Converter] = {}


def converts(*types: str, **fields: Any) -> Callable[[Any], Any]:
    def enter(function: Any) -> Any:
        CONVERTERS.update(dict.fromkeys(types, Converter(function, fields)))
        return function

    return enter


def filler(settings: Any, name: str, default: float | None) -> Any:
    """Returns the prototxt's filler, or else a number to fill with, or None for Xavier's."""
    return getattr(settings, name) if settings.HasField(name) else default
