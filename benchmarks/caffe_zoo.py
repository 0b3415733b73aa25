"""Caffe nets as TFLite files, beside OpenCV's DNN module, on one thread."""

import argparse
import statistics
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import lingvo_lite as ll
from benchmarks.common import in_new_process, interleaved_ms, peak_kb, print_table
from lingvo_lite.runtime.runner import LoadedFile

NETS = ("squeezenet_v1_1", "mobilenet_v1", "mobilenet_v2", "googlenet", "resnet50")
# Runs the net once for each line that it is sent, so that it can take turns with our files.
OPENCV = """
import sys, cv2, numpy
cv2.setNumThreads(1)
net = cv2.dnn.readNetFromCaffe(*sys.argv[1:3])
x = numpy.random.rand(1, 3, *[int(sys.argv[3])] * 2).astype("float32")
for _ in sys.stdin:
    net.setInput(x)
    net.forward()
    print(flush=True)
"""


def loading_cost(files: list[Path]) -> tuple[float, int, int]:
    """Returns the seconds, and the process's peak megabytes before and after."""
    load = ll.caffe.load  # This imports TensorFlow, which is no part of the loading.
    before, start = peak_kb(), time.perf_counter()
    load(*files)
    after = peak_kb()
    return time.perf_counter() - start, before >> 10, after >> 10


def measure(files: list[Path], python: str, path: Path) -> list[float]:
    model = ll.caffe.load(*files)
    x = np.random.default_rng(0).random((8, *model.inputs[0].shape[1:]), np.float32)
    calls = {}
    for precision in ("float32", "int8"):
        # Only time is measured. With seeded weights, all probabilities round to about 0 in int8.
        ll.export(model, path, precision, x, tolerance=10 if precision == "int8" else None)
        loaded = LoadedFile(path.read_bytes(), precision)
        loaded.run_once([x[:1]])
        calls[precision] = loaded.engine.invoke
    words = [python, "-c", OPENCV, *files, str(x.shape[1])]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as peer:
        calls["OpenCV"] = lambda: (peer.stdin.write(b"\n"), peer.stdout.readline())
        ms = interleaved_ms(calls, seconds=0.2)
    return [ms["OpenCV"], *(n for p in ("float32", "int8") for n in (ms[p], ms["OpenCV"] / ms[p]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help=f"has a .prototxt and .caffemodel for {NETS}")
    parser.add_argument("--opencv", required=True, help="a Python with opencv-python-headless<5")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    files = {
        net: [args.zoo / f"{net}.{kind}" for kind in ("prototxt", "caffemodel")] for net in NETS
    }
    cost = in_new_process(loading_cost, files["resnet50"])
    print_table(["Seconds to load ResNet-50", "Peak MB before", "After"], [cost])
    with tempfile.TemporaryDirectory() as folder:
        rows = [[net, *measure(files[net], args.opencv, Path(folder, "n.tflite"))] for net in NETS]
    means = [statistics.geometric_mean(row[column] for row in rows) for column in (3, 5)]
    rows.append(["Geometric mean", "", "", means[0], "", means[1]])
    print_table(["Net", "OpenCV, ms", "float32, ms", "Speed", "int8, ms", "Speed"], rows)


if __name__ == "__main__":
    main()
