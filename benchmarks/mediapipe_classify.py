"""Prints each photo's score for each label as JSON, from MediaPipe's image classifier.

`mediapipe_check.py` runs this in MediaPipe's own environment: python THIS FILE.tflite PHOTOS.npy
"""

import json
import sys

import mediapipe
import numpy as np
from mediapipe.tasks.python import vision


def main() -> None:
    path, photos = sys.argv[1:]
    results = []
    with vision.ImageClassifier.create_from_model_path(path) as classifier:
        for pixels in np.load(photos):
            image = mediapipe.Image(mediapipe.ImageFormat.SRGB, pixels)
            (head,) = classifier.classify(image).classifications
            results.append({found.category_name: found.score for found in head.categories})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
