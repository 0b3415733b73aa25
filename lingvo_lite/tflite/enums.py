"""The names of the schema's enumerations, by their numbers."""

from ai_edge_litert import schema_py_generated as schema


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name.isupper()}


FUSED_ACTIVATIONS = _names(schema.ActivationFunctionType)
OPS = _names(schema.BuiltinOperator)
PADDINGS = _names(schema.Padding)
TYPES = {number: name.lower() for number, name in _names(schema.TensorType).items()}
