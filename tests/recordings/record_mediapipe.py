"""Has MediaPipe's own writer add metadata to a tiny classifier, for mediapipe.tflite.

Run it with mediapipe 0.10.21, in an environment of its own:

    python record_mediapipe.py plain.tflite mediapipe.tflite

`plain.tflite` is the float32 export of `classifier()` in tests/compiler/test_apps.py.
"""

import sys
from pathlib import Path

from mediapipe.tasks.python.metadata.metadata_writers import image_classifier, metadata_writer

plain, recording = map(Path, sys.argv[1:])
writer = image_classifier.MetadataWriter.create(
    bytearray(plain.read_bytes()),
    input_norm_mean=[123.7, 116.3, 103.5],
    input_norm_std=[58.4, 57.1, 57.4],
    labels=metadata_writer.Labels().add(["cat", "dog", "Grünfink 鳥"]),
)
recording.write_bytes(writer.populate()[0])
