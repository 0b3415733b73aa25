"""TFLite's standard model metadata, which Android Studio and MediaPipe read.

It is a flatbuffer of its own inside the model. The label files that it names are in a zip archive,
which follows the model's last byte.
"""

from lingvo_lite.tflite.app_metadata.contents import RAW_PIXELS, AppMetadata, Normalization
from lingvo_lite.tflite.app_metadata.reading import read, read_stored
from lingvo_lite.tflite.app_metadata.schema import ENTRY_NAME
from lingvo_lite.tflite.app_metadata.writing import append_files, encode

__all__ = [
    "ENTRY_NAME",
    "RAW_PIXELS",
    "AppMetadata",
    "Normalization",
    "append_files",
    "encode",
    "read",
    "read_stored",
]
