"""Writes a classifier's labels into the header, where unused ones cost no flash."""

import warnings
from collections.abc import Sequence

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.emit.header import Header
from lingvo_lite.common.errors import UserError
from lingvo_lite.tflite.app_metadata import reading
from lingvo_lite.tflite.flatbuffer import ModelFile


def declarations(header: Header, file: ModelFile, content: bytes) -> str:
    """Returns an array for each output that has labels. A listener declares its own."""
    if header.listening:
        return ""
    try:
        by_name = reading.read(file, content).labels
    except UserError as error:
        warnings.warn(f"{header.name}.h has no labels. {error}", stacklevel=4)
        return ""
    names = (port.name for _, port in header.outputs)
    found = {index: by_name[name] for index, name in enumerate(names) if by_name.get(name)}
    return "".join(
        _array(header.name if len(found) == 1 else f"{header.name}_output{index}", index, labels)
        for index, labels in found.items()
    )


def _array(prefix: str, output: int, labels: Sequence[str]) -> str:
    count = f"{prefix.upper()}_LABEL_COUNT"
    lines = "".join(f"  {c_text.string(label.encode())},\n" for label in labels)
    return (
        f"\n/* The name of each class of output {output}, in UTF-8. */\n"
        f"#define {count} {len(labels)}\n"
        f"static const char *const {prefix}_labels[{count}] = {{\n{lines}}};\n"
    )
