"""What a file tells an app, and whether MediaPipe takes the file."""

from collections.abc import Iterator

from lingvo_lite.common import wording
from lingvo_lite.tflite.app_metadata import AppMetadata
from lingvo_lite.tflite.summary import Summary

_SHOWN_LABELS = 10
_MEDIAPIPE_TYPES = ("float32", "uint8")


def app_rows(app: AppMetadata, summary: Summary) -> list[tuple[str, str]]:
    rows = [("Normalization", f"{name}: {formula}") for name, formula in app.normalization.items()]
    for name, labels in app.labels.items():
        # Quotes show where a label ends, and keep its control characters from the terminal.
        shown = wording.first_few((f"{label!r:.60}" for label in labels), _SHOWN_LABELS)
        rows.append(("Labels", f"{name}: {shown}"))
    if needs := mediapipe_needs(app, summary):
        rows.append(("MediaPipe", f"It cannot use this file. It needs {'; and '.join(needs)}."))
    return rows


def app_data(app: AppMetadata, summary: Summary) -> dict[str, object]:
    return {
        "labels": app.labels,
        "normalization": app.normalization,
        "mediapipe_needs": mediapipe_needs(app, summary),
    }


def mediapipe_needs(app: AppMetadata, summary: Summary) -> list[str] | None:
    """Returns what MediaPipe's image tasks miss, or None unless the file is for images in apps."""
    has_rgb_input = any(len(port.shape) == 4 and port.shape[-1] == 3 for port in summary.inputs)
    if app.normalization or (app.labels and has_rgb_input):
        return list(_needs(app, summary))
    return None


def _needs(app: AppMetadata, summary: Summary) -> Iterator[str]:
    if len(summary.inputs) != 1:
        yield "a model with a single input"
        return
    (image,) = summary.inputs
    if len(image.shape) != 4 or image.shape[-1] not in (3, 4):
        yield "a model for RGB images"
        return
    refused = [p for p in (image, *summary.outputs) if p.stored_dtype not in _MEDIAPIPE_TYPES]
    if any(port.quant for port in refused):
        yield "float inputs and outputs, so export with float_io=True (--float-io)"
    if any(not port.quant for port in refused):
        yield "a model whose input and outputs are float32 or uint8"
    if image.shape[0] not in (1, None):
        yield "a batch size of 1"
    if None in image.shape[1:]:
        yield "a fixed height and width"  # It would shrink each picture to a single pixel.
    normalization = app.normalization.get(image.name)
    if not normalization and image.stored_dtype != "uint8":
        yield "`normalization`, which is (0, 1) for a model that takes pixels from 0 to 255"
    if normalization and not normalization.is_uniform and image.stored_dtype != "uint8":
        yield "one mean and std for all channels, so normalize in the model and give (0, 1)"
