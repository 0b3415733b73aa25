"""Makes protobuf message classes from plain descriptions.

A message is described by a dict from field names to defaults, which also give the types. A list
of one item is a repeated field, and a `Numbered` fixes a field's number for the binary form.
"""

import enum
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from lingvo_lite.common.errors import UserError

_Field = descriptor_pb2.FieldDescriptorProto

WRITTEN = "written_"
"""A field of every message, in which reading the text notes `<line>:<name>` for each other."""


class Count(int):
    """A whole number that cannot be negative."""


class Double(float):
    """A number of 64 bits."""


class Numbered(NamedTuple):
    number: int
    description: Any


_TYPES = {
    bool: _Field.TYPE_BOOL,
    int: _Field.TYPE_INT64,
    Count: _Field.TYPE_UINT32,
    float: _Field.TYPE_FLOAT,
    Double: _Field.TYPE_DOUBLE,
    str: _Field.TYPE_STRING,
}


def message_class(name: str, fields: dict[str, Any]) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", syntax="proto2")
    _describe(file.message_type.add(name=name), fields)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def _describe(message: Any, fields: dict[str, Any]) -> None:
    for place, (name, value) in enumerate({**fields, WRITTEN: [""]}.items(), 20_000):
        number, value = value if isinstance(value, Numbered) else (place, value)
        is_list = isinstance(value, list)
        label = _Field.LABEL_REPEATED if is_list else _Field.LABEL_OPTIONAL
        field = message.field.add(name=name, number=number, label=label)
        value = value[0] if is_list and value else value
        if isinstance(value, dict):
            field.type, field.type_name = _Field.TYPE_MESSAGE, name.upper() + "_"
            _describe(message.nested_type.add(name=field.type_name), value)
        elif isinstance(value, enum.IntEnum):
            field.type, field.type_name = _Field.TYPE_ENUM, type(value).__name__
            choices = message.enum_type.add(name=field.type_name)
            for choice in type(value):
                choices.value.add(name=choice.name, number=choice)
            field.default_value = value.name
        elif type(value) in _TYPES:
            field.type = _TYPES[type(value)]
            if not is_list:
                field.default_value = str(value).lower() if isinstance(value, bool) else str(value)
        else:
            raise UserError(
                f"The field {name!r} has the default {value!r}. Give a bool, int, float or str, a "
                "dict of fields, or a list with one of these for a repeated field."
            )
