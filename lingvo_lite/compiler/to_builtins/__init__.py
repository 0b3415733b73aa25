"""The last stage, which spells each node of a legal graph as its TFLite op."""

from lingvo_lite.compiler.to_builtins.selection import to_builtins

__all__ = ["to_builtins"]
