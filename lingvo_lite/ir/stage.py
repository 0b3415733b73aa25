"""The forms that a graph passes through. `validate` says what each may hold."""

import enum


class Stage(enum.IntEnum):
    TRACED = enum.auto()
    """The model's layers as primitive ops, in float."""
    REWRITTEN = enum.auto()
    """The same function with fewer and cheaper ops."""
    ANNOTATED = enum.auto()
    """Its tensors have their quantization parameters. It may be a streaming step."""
    LEGAL = enum.auto()
    """Each node stands for one op of the target, and every change of type is a node."""
    BUILTIN = enum.auto()
    """Each node is one TFLite op, and each tensor has the type that the file stores."""
