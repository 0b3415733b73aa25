"""Where in the model a node comes from."""

import dataclasses
from typing import Any, NamedTuple


@dataclasses.dataclass(frozen=True)
class Origin:
    """Passes compare these fields. Text is made of them only for a file or a message.

    Attributes:
        layer: The layer's name. A further call of the same layer has a number behind that.
        part: Which of the layer's ops it is, such as "bn". It is empty for the main one.
        path: The names of the models and blocks around the layer, and then its own.
        is_inner: Whether its result exists only in the file, and is no value of the model.
    """

    layer: str
    part: str = ""
    path: tuple[str, ...] = ()
    is_inner: bool = False

    @property
    def name(self) -> str:
        return f"{self.layer}/{self.part}" if self.part else self.layer

    def at(self, part: str) -> "Origin":
        """Returns the origin of a further op beside this one."""
        return dataclasses.replace(self, part="/".join(filter(None, (self.part, part))))

    def inside(self) -> "Origin":
        """Returns the origin of one of several ops that replace this one."""
        return Origin(self.layer, self.part, self.path, is_inner=True)


class Source(NamedTuple):
    """The Keras layer that a node's weights were copied from."""

    layer: Any
    weights: dict[str, Any]
    """The layer's variables by role, such as "w", "b" or "gamma". An absent one is None."""
    is_inference_only: bool = False
    """Whether the layer was called with `training=False`."""
