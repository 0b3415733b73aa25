"""Reads a `.tflite` file or a SavedModel into the float graph."""

from lingvo_lite.common import files


def holds_graph(path: files.PathLike) -> bool:
    """Whether `path` is a TFLite file, whatever its suffix, or a SavedModel."""
    given = files.path_of(path)
    if given.name == "saved_model.pb" or (given / "saved_model.pb").exists():
        return True
    return given.suffix.lower() == ".tflite" or (
        given.is_file() and files.read(given, 8)[4:] == b"TFL3"
    )
