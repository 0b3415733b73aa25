"""Writes the names of classes and columns into the header, where unused ones cost no flash."""

import warnings
from collections.abc import Sequence

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.emit.header import Header
from lingvo_lite.common.errors import UserError
from lingvo_lite.tflite.app_metadata import reading
from lingvo_lite.tflite.column_record import ColumnRecord
from lingvo_lite.tflite.flatbuffer import ModelFile


def declarations(header: Header, file: ModelFile, content: bytes) -> str:
    return _columns(header.name, ColumnRecord.of(file.metadata)) + _labels(header, file, content)


def _columns(prefix: str, record: ColumnRecord | None) -> str:
    if not record:
        return ""
    comment = (
        "The columns of each row of the input, in order. Give their values as they were logged"
    )
    if record.is_standardized:
        comment += ",\n   since the model standardizes them itself"
    return _array(comment, prefix, "column", record.names)


def _labels(header: Header, file: ModelFile, content: bytes) -> str:
    """Returns an array for each output that has labels. A listener declares its own."""
    if header.listening:
        return ""
    try:
        by_name = reading.read(file, content).labels
    except UserError as error:
        warnings.warn(f"{header.name}.h has no labels. {error}", stacklevel=5)
        return ""
    names = (port.name for _, port in header.outputs)
    found = {index: by_name[name] for index, name in enumerate(names) if by_name.get(name)}
    return "".join(
        _array(
            f"The name of each class of output {index}, in UTF-8",
            header.name if len(found) == 1 else f"{header.name}_output{index}",
            "label",
            labels,
        )
        for index, labels in found.items()
    )


def _array(comment: str, prefix: str, noun: str, names: Sequence[str]) -> str:
    count = f"{prefix}_{noun}_count".upper()
    lines = "".join(f"  {c_text.string(name.encode(errors='replace'))},\n" for name in names)
    return (
        f"\n/* {comment}. */\n"
        f"#define {count} {len(names)}\n"
        f"static const char *const {prefix}_{noun}s[{count}] = {{\n{lines}}};\n"
    )
