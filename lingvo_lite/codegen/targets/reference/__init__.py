"""Writes the ops that run on whole tensors, in C that suits every core.

Importing the modules enters their functions in `program.EMITTERS`.
"""

from lingvo_lite.codegen.targets.reference import (  # noqa: F401
    binary,
    gathering,
    last_axis,
    moves,
    products,
    reductions,
    unary,
)
