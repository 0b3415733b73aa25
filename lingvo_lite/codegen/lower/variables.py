"""Turns a file's resource variables into states that go in and out, like those of a stream."""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lingvo_lite.common.errors import UserError
from lingvo_lite.tflite.flatbuffer import ModelFile

# For each op on variables: which of its inputs are handles, and how many outputs it has.
_OPERANDS: dict[str, tuple[list[bool], int]] = {
    "VAR_HANDLE": ([], 1),
    "READ_VARIABLE": ([True], 1),
    "ASSIGN_VARIABLE": ([True, False], 0),
}
OPS = ("CALL_ONCE", *_OPERANDS)


def make_states(file: ModelFile) -> list[np.ndarray | None]:
    """Appends a state to the inputs and outputs for each variable that is read.

    Returns the first value of each, or None where the file sets none.
    """
    variables, initial = handles(file), _initial_values(file)
    first_reads: dict[bytes, int] = {}
    latest: dict[bytes, int] = {}
    operators = []
    for operator in file.operators:
        name = file.op_name(operator)
        if name == "ASSIGN_VARIABLE":
            latest[variables[operator.inputs[0]]] = operator.inputs[1]
        elif name == "READ_VARIABLE":
            variable, (result,) = variables[operator.inputs[0]], operator.outputs
            if variable in latest:
                operators.append(_alias(file, latest[variable], result))
            else:
                first_reads[variable] = latest[variable] = result
        elif name not in ("CALL_ONCE", "VAR_HANDLE"):
            operators.append(operator)
    file.main.operators = operators
    file.main.inputs += first_reads.values()
    file.main.outputs += [latest[variable] for variable in first_reads]
    return [initial.get(variable) for variable in first_reads]


def handles(file: ModelFile) -> dict[int, bytes]:
    """Returns the name of the variable that each handle stands for, or refuses their use."""
    names: dict[int, bytes] = {}
    for op in file.operators:
        name, uses = file.op_name(op), [index in names for index in op.inputs]
        if (uses, len(op.outputs)) != _OPERANDS.get(name, ([False] * len(uses), len(op.outputs))):
            raise UserError(
                f"{file.source} has an op, {name}, that uses a variable in a way that C cannot "
                "follow. If the file is not damaged, run it on TFLite Micro."
            )
        if name == "VAR_HANDLE":
            options = op.builtinOptions
            names[op.outputs[0]] = b"%b/%b" % (options.container or b"", options.sharedName or b"")
    return names


def _initial_values(file: ModelFile) -> dict[bytes, np.ndarray]:
    values = {}
    for call in (op for op in file.operators if file.op_name(op) == "CALL_ONCE"):
        setup = ModelFile.viewing(file.model, call.builtinOptions.initSubgraphIndex, file.source)
        variables = handles(setup)
        for operator in (op for op in setup.operators if setup.op_name(op) != "VAR_HANDLE"):
            is_assignment = setup.op_name(operator) == "ASSIGN_VARIABLE"
            if not is_assignment or (value := setup.constant(operator.inputs[1])) is None:
                raise UserError(
                    f"{file.source} computes the first values of its variables with "
                    f"{setup.op_name(operator)}, but C needs constants. Run it on TFLite Micro."
                )
            values[variables[operator.inputs[0]]] = value
    return values


def _alias(file: ModelFile, source: int, result: int) -> Any:
    code = copy.copy(file.model.operatorCodes[0])
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.RESHAPE
    file.model.operatorCodes.append(code)
    return schema.OperatorT(len(file.model.operatorCodes) - 1, [source], [result])
