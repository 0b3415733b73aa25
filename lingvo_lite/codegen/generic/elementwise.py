"""Writes activations, sums, products and changes of type."""

import numpy as np

from lingvo_lite.codegen.fixed_point import LARGEST, multiplier
from lingvo_lite.codegen.generic.views import blank, view
from lingvo_lite.codegen.program import Step, emits
from lingvo_lite.codegen.tables import int8_table


@emits("ADD", "MUL", "PRELU", in_place=True)
def _binary(step: Step) -> None:
    shape = step.file.shape(step.output)
    first, second = (np.broadcast_to(blank(step, tensor), shape) for tensor in step.inputs)
    walk = view(step, first, second)
    if step.is_float:
        step.run(
            "binary_float", walk, f"OP_{step.name}", *step.pointers(step.inputs), *step.limits()
        )
        return
    a, b, result = map(step.quant, (*step.inputs, step.output))
    common, product = 2 * max(a.scale, b.scale), a.scale * b.scale / result.scale
    reals = {
        "ADD": [a.scale / common, b.scale / common, common / (2**20 * result.scale)],
        "MUL": [product],
        "PRELU": [a.scale / result.scale, product],
    }[step.name]
    pair = step.struct("pair", (a.zero_point, b.zero_point, list(map(multiplier, reals))))
    combine = step.program.use(f"{step.name.lower()}_int8")
    step.run("pairs_int8", walk, combine, *step.pointers(step.inputs), pair, *step.limits())


def _map(step: Step, kernel: str, *arguments: object) -> None:
    step.run(kernel, *step.pointers([step.input]), step.count(step.input), *arguments)


def _look_up(step: Step) -> None:
    table = int8_table(step.name, step.options, step.quant(step.input), step.quant(step.output))
    _map(step, "look_up", step.array("table", np.asarray(table)))


@emits("RELU", "RELU6", "LEAKY_RELU", in_place=True)
def _relu(step: Step) -> None:
    slope, high = getattr(step.options, "alpha", 0.0), 6.0 if step.name == "RELU6" else LARGEST
    if step.is_float:
        _map(step, "relu_float", slope, high)
    else:
        _look_up(step)


@emits("LOGISTIC", "TANH", in_place=True)
def _sigmoid(step: Step) -> None:
    if step.is_float:
        _map(step, "tanh_float" if step.name == "TANH" else "sigmoid_float")
    else:
        _look_up(step)


@emits("SOFTMAX", in_place=True)
def _softmax(step: Step) -> None:
    count, beta = step.file.shape(step.input)[-1], step.options.beta
    front = *step.pointers([step.input]), step.count(step.input) // count, count
    if step.is_float:
        step.run("softmax_float", *front, beta)
    else:
        table = 2**24 * np.exp(-beta * step.quant(step.input).scale * np.arange(256))
        step.run("softmax_int8", *front, step.array("table", table.round().astype(np.int32)))


@emits("QUANTIZE", "DEQUANTIZE", in_place=True)
def _convert(step: Step) -> None:
    quant = step.quant(step.output if step.is_float else step.input)
    if step.is_float or step.name == "DEQUANTIZE":
        _map(step, step.name.lower(), quant.scale, quant.zero_point)
    else:
        _look_up(step)
