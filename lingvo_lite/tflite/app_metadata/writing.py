"""Writes the metadata's flatbuffer, and the archive of its label files."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np

from lingvo_lite.tflite.app_metadata import schema
from lingvo_lite.tflite.app_metadata.contents import RAW_PIXELS, AppMetadata, Normalization
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.ports import Port, ports

_UNIX = 3


class _Table:
    def __init__(self, kind: str, **fields: object) -> None:
        self.by_slot = {schema.SLOTS[kind][name]: value for name, value in fields.items()}


def encode(app: AppMetadata, file: ModelFile) -> tuple[bytes, dict[str, Any]]:
    """Returns the flatbuffer, and the text of each file that it names.

    Readers match it to the tensors by position, so it lists every input and output of `file`.
    """
    if app.stored:
        return app.stored
    inputs = [_input(port, app.normalization.get(port.name)) for port in ports(file, "inputs")]
    outputs, texts = [], {}
    for index, port in enumerate(ports(file, "outputs")):
        if port.name not in app.labels:
            outputs.append(_features(port))
            continue
        name = "labels.txt" if len(app.labels) == 1 else f"labels_{index}.txt"
        texts[name] = "".join(f"{label}\n" for label in app.labels[port.name])
        kind = schema.TENSOR_VALUE_LABELS if "int" in port.dtype else schema.TENSOR_AXIS_LABELS
        label_file = _Table("AssociatedFile", name=name, type=kind)
        outputs.append(_features(port, associated_files=[label_file]))
    main = _Table("SubGraphMetadata", input_tensor_metadata=inputs, output_tensor_metadata=outputs)
    root = _Table(
        "ModelMetadata",
        name=app.model_name,
        subgraph_metadata=[main],
        min_parser_version=schema.VERSION,
    )
    builder = flatbuffers.Builder()
    builder.Finish(_add(builder, root), file_identifier=schema.IDENTIFIER)
    return bytes(builder.Output()), texts


def append_files(content: bytes, texts: Mapping[str, str | bytes]) -> bytes:
    """Returns a model with an archive behind it. Readers need its files to be uncompressed."""
    if not texts:
        return content
    stream = io.BytesIO()
    stream.write(content)
    # Mode "a" would look for an archive in the model, and weights can look like the end of one.
    with zipfile.ZipFile(stream, "w") as archive:
        for name, text in texts.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = _UNIX  # The bytes depend neither on the clock nor on the system.
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, text)
    return stream.getvalue()


def _input(port: Port, normalization: Normalization | None) -> _Table:
    if port.stored_dtype == "uint8" and port.shape[3:] == (3,):
        normalization = RAW_PIXELS  # MediaPipe takes such an input only if it is called an image.
    return _image(port, normalization) if normalization else _features(port)


def _features(port: Port, **fields: object) -> _Table:
    content = _Table(
        "Content",
        content_properties_type=schema.FEATURE_PROPERTIES,
        content_properties=_Table("FeatureProperties"),
    )
    return _Table("TensorMetadata", name=port.name, content=content, **fields)


def _image(port: Port, normalization: Normalization) -> _Table:
    color_space = schema.RGB if port.shape[-1] == 3 else schema.GRAYSCALE
    content = _Table(
        "Content",
        content_properties_type=schema.IMAGE_PROPERTIES,
        content_properties=_Table("ImageProperties", color_space=color_space),
    )
    options = _Table("NormalizationOptions", mean=normalization.mean, std=normalization.std)
    unit = _Table("ProcessUnit", options_type=schema.NORMALIZATION_OPTIONS, options=options)
    stats = _Table("Stats", max=normalization.of_pixel(255), min=normalization.of_pixel(0))
    return _Table(
        "TensorMetadata", name=port.name, content=content, process_units=[unit], stats=stats
    )


def _add(builder: flatbuffers.Builder, value: Any) -> int:
    """Adds a table, a list of tables, a string or some floats, and returns its offset."""
    if isinstance(value, _Table):
        return _add_table(builder, value)
    if isinstance(value, list):
        offsets = [_add(builder, table) for table in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if isinstance(value, str):
        return builder.CreateString(value)
    return builder.CreateNumpyVector(np.array(value, np.float32))


def _add_table(builder: flatbuffers.Builder, table: _Table) -> int:
    # A flatbuffer holds all that a table points to before the table is begun.
    offsets = {
        slot: _add(builder, value)
        for slot, value in table.by_slot.items()
        if not isinstance(value, int)
    }
    builder.StartObject(max(table.by_slot, default=-1) + 1)
    for slot, value in table.by_slot.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            builder.PrependUint8Slot(slot, value, 0)
    return builder.EndObject()
