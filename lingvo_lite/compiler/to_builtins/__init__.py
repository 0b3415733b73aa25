"""Writes a graph as a TFLite file.

The writer decides nothing. Each node must already be one builtin op (`decomposition.py`), and each
tensor is stored as its `quant` says.
"""

from lingvo_lite.compiler.to_builtins.selection import Written, write

__all__ = ["Written", "write"]
