"""Writes out the activations that the target has no kernel for, in integers where it can.

Their parts need no calibration, so this comes after the ranges are complete.
"""

import math
from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.compiler.expansion import Expansion
from lingvo_lite.compiler.integer_rules import runs_in_integers
from lingvo_lite.compiler.legalize import integer_functions
from lingvo_lite.compiler.recipe import Recipe
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.ir.precision import Reason

EXPANDED = {
    "ELU": integer_functions.elu,
    "GELU": integer_functions.gelu,
    "GELU_APPROXIMATE": integer_functions.approximate_gelu,
    "GELU_RAW": integer_functions.approximate_gelu,
    "SOFTPLUS": integer_functions.softplus,
}
"""The integer form of each."""
# Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7 of erfc.
_ERFC_RATE = 0.3275911
_ERFC_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def expand_activations(graph: Graph, recipe: Recipe, target: str) -> Iterator[str]:
    """Yields only what Micro alone lacks."""
    for node in graph.each(ops.Activation):
        parts, name, x = Expansion(graph, node), node.op.name, node.input
        is_for_micro = target == "micro" and name in EXPANDED and name != "SOFTPLUS"
        if not (is_for_micro or name == "SOFTPLUS") or runs_in_integers(node, target):
            continue
        has_ranges = recipe.bits and x.quant and node.output.quant and not node.stays_float
        if has_ranges and recipe.approximates:
            parts.finish(EXPANDED[name](parts, x))
        elif name == "SOFTPLUS":
            parts.finish(_softplus(parts, x))
        elif name == "ELU":
            continue  # Micro has it in float.
        else:
            node.set_precision("float32", Reason.NO_KERNEL)
            parts.finish(_gelu(parts, x) if name == "GELU" else _approximate_gelu(parts, x))
        if is_for_micro:
            yield node.name


def _softplus(parts: Expansion, x: Tensor) -> Tensor:
    """Uses `relu(x) + log(1 + exp(-|x|))`, since `log(1 + exp(x))` overflows."""
    decay = parts.unary("EXP", parts.binary("MUL", parts.unary("ABS", x), -1))
    tail = parts.unary("LOG", parts.binary("ADD", decay, 1))
    return parts.binary("ADD", parts.add(ops.Activation(name="RELU"), x), tail)


def _gelu(parts: Expansion, x: Tensor) -> Tensor:
    """Uses `relu(x) - |x| / 2 * erfc(|x| / sqrt(2))`."""
    size = parts.unary("ABS", x)
    divisor = parts.binary("ADD", parts.binary("MUL", size, _ERFC_RATE / math.sqrt(2)), 1)
    t = parts.builtin("DIV", parts.constant(1), divisor, shape=x.shape)
    series = parts.binary("MUL", t, _ERFC_TERMS[0] / 2)
    for term in _ERFC_TERMS[1:]:
        series = parts.binary("MUL", parts.binary("ADD", series, term / 2), t)
    bell = parts.unary("EXP", parts.binary("MUL", parts.binary("MUL", x, x), -0.5))
    tail = parts.binary("MUL", parts.binary("MUL", size, series), bell)
    return parts.binary("SUB", parts.add(ops.Activation(name="RELU"), x), tail)


def _approximate_gelu(parts: Expansion, x: Tensor) -> Tensor:
    """Uses `x * sigmoid(sqrt(8 / pi) * x * (1 + 0.044715 * x**2))`."""
    rate = math.sqrt(8 / math.pi)
    slope = parts.binary("MUL", parts.binary("MUL", x, x), 0.044715 * rate)
    inner = parts.binary("MUL", parts.binary("ADD", slope, rate), x)
    return parts.binary("MUL", x, parts.add(ops.Activation(name="SIGMOID"), inner))
