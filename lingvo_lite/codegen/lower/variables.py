"""Turns a file's resource variables into states that go in and out, like those of a stream."""

from typing import cast

import numpy as np

from lingvo_lite.common.errors import UserError
from lingvo_lite.ir.graph import Tensor
from lingvo_lite.tflite.builtin_graph import BuiltinGraph, BuiltinOp

# For each op on variables: which of its inputs are handles, and how many outputs it has.
_OPERANDS: dict[str, tuple[list[bool], int]] = {
    "VAR_HANDLE": ([], 1),
    "READ_VARIABLE": ([True], 1),
    "ASSIGN_VARIABLE": ([True, False], 0),
}
OPS = ("CALL_ONCE", *_OPERANDS)


def with_states(graph: BuiltinGraph) -> tuple[BuiltinGraph, dict[Tensor, np.ndarray]]:
    """Returns a copy that has a state for each variable that is read, and their first values."""
    variables, initial = handles(graph), _initial_values(graph)
    twins = {tensor: tensor.blank() for tensor in graph.inputs}
    twin = BuiltinGraph(graph.name, list(twins.values()))
    first_reads: dict[bytes, Tensor] = {}
    latest: dict[bytes, Tensor] = {}
    for node in graph.nodes():
        name = node.op.name if isinstance(node.op, BuiltinOp) else None
        if name == "ASSIGN_VARIABLE":
            latest[variables[node.input]] = twins[node.inputs[1]]
        elif name == "READ_VARIABLE":
            variable, result = variables[node.input], node.output.blank()
            twins[node.output] = result
            if variable in latest:
                view = BuiltinOp(name="RESHAPE", results=((result.shape, result.dtype),))
                twin.add_node(view, [latest[variable]], [result], node.origin)
            else:
                first_reads[variable] = latest[variable] = result
        elif name not in OPS:
            twin.add_copies([node], twins)
    twin.set_outputs(twins[tensor] for tensor in graph.outputs)
    twin.states = graph.states
    for variable, state in first_reads.items():
        twin.add_state(state, latest[variable])
    return twin, {state: initial[name] for name, state in first_reads.items() if name in initial}


def handles(graph: BuiltinGraph) -> dict[Tensor, bytes]:
    """Returns the name of the variable that each handle stands for, or refuses their use."""
    names: dict[Tensor, bytes] = {}
    for node in graph.operators():
        name, options = node.op.name, node.op.options
        uses, results = [tensor in names for tensor in node.inputs], len(node.outputs)
        if (uses, results) != _OPERANDS.get(name, ([False] * len(uses), results)):
            raise UserError(
                f"{graph.name} has an op, {name}, that uses a variable in a way that C cannot "
                "follow. If the file is not damaged, run it on TFLite Micro."
            )
        if name == "VAR_HANDLE":
            names[node.output] = b"%b/%b" % (options.container or b"", options.sharedName or b"")
    return names


def _initial_values(graph: BuiltinGraph) -> dict[bytes, np.ndarray]:
    values = {}
    for call in (node for node in graph.operators() if node.op.name == "CALL_ONCE"):
        setup = cast(BuiltinGraph, call.op.subgraphs["initSubgraphIndex"])
        variables = handles(setup)
        for node in (node for node in setup.operators() if node.op.name != "VAR_HANDLE"):
            if node.op.name != "ASSIGN_VARIABLE" or (value := node.inputs[1].value) is None:
                raise UserError(
                    f"{graph.name} computes the first values of its variables with "
                    f"{node.op.name}, but C needs constants. Run it on TFLite Micro."
                )
            values[variables[node.input]] = value
    return values
