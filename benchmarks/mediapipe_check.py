"""Classifies photos with MediaPipe's image classifier, and holds it to ll.Runner and the model.

MediaPipe gets raw pixels and returns scores by name, so it must read both the normalization and
the labels from the file. A file that states a wrong normalization shows that the check can fail.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import lingvo_lite as ll
from benchmarks.common import print_table
from lingvo_lite.importers import model_files

CALIBRATING, JUDGED = 32, 100
EXACT_DB, SLACK_DB = 60, 1
"""MediaPipe passes if it follows the model as closely as ll.Runner does, or all but exactly."""


def snr_db(got: np.ndarray, want: np.ndarray) -> float:
    return float(10 * np.log10(np.square(want).sum() / np.square(got - want).sum()))


def read_photos(folder: Path, height: int, width: int) -> np.ndarray:
    """Resizes them here, so that both sides get the same pixels."""
    paths = sorted(folder.glob("*.jpg"))[: CALIBRATING + JUDGED]
    if len(paths) <= CALIBRATING:
        sys.exit(f"'{folder}' needs more than {CALIBRATING} .jpg files.")
    return np.stack([Image.open(path).convert("RGB").resize((width, height)) for path in paths])


def classify(python: str, path: Path, photos: np.ndarray, labels: list[str]) -> np.ndarray:
    np.save(saved := path.with_suffix(".npy"), photos)
    script = Path(__file__).with_name("mediapipe_classify.py")
    done = subprocess.run([python, "-I", script, path, saved], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return np.array([[scores[label] for label in labels] for scores in json.loads(done.stdout)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter of an environment that has mediapipe")
    parser.add_argument("model", help="a trained classifier of RGB pictures, as .keras or .h5")
    parser.add_argument("photos", type=Path, help="a folder of .jpg files")
    parser.add_argument("mean", type=float)
    parser.add_argument("std", type=float)
    args = parser.parse_args()
    model = model_files.load_model(args.model)
    photos = read_photos(args.photos, *model.input_shape[1:3])
    samples, x = np.split((np.float32(photos) - args.mean) / args.std, [CALIBRATING])
    want = model.predict(x, verbose=0)
    labels = [f"class {index}" for index in range(want.shape[-1])]
    right, wrong = (args.mean, args.std), (0, 255) if args.mean else (127.5, 127.5)
    rows, is_as_expected = [], True
    for precision, stated in (("float32", right), ("int8", right), ("float32", wrong)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.tflite")
            for_apps = {"labels": labels, "normalization": stated}
            if stated != right:  # Without a limit of its own, the export refuses it.
                for_apps["tolerance"] = 1e-4
            ll.export(model, path, precision, samples, float_io=True, **for_apps)
            ours = ll.Runner(path)(x)
            theirs = classify(args.python, path, photos[CALIBRATING:], labels)
        ours_db, theirs_db = snr_db(ours, want), snr_db(theirs, want)
        passes = theirs_db >= min(EXACT_DB, ours_db - SLACK_DB)
        is_as_expected &= passes == (stated == right)
        same = f"{np.sum(ours.argmax(-1) == theirs.argmax(-1))} of {len(x)}"
        largest = float(abs(theirs - ours).max() / abs(ours).max())
        verdict = "passes" if passes else "fails"
        rows.append([precision, stated, same, largest, ours_db, theirs_db, verdict])
    headings = ["File", "Normalization", "Same class", "Largest difference, of the peak"]
    print_table([*headings, "Runner, dB", "MediaPipe, dB", "Check"], rows)
    sys.exit(not is_as_expected)


if __name__ == "__main__":
    main()
