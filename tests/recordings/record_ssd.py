"""Writes ssd.zip: small SSD nets with seeded weights, and their priors and detections in OpenCV.

Run it with `opencv-python-headless<5`, in an environment of its own. OpenCV 5 cannot read Caffe.
"""

import json
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

CLASSES, SHAPE = 4, (3, 3, 24, 40)
VARIANCES = "variance: 0.1 variance: 0.15 variance: 0.2 variance: 0.25"
# Each head is a pair: the settings of its PriorBox, and the number of boxes that those give a cell.
HEADS = (
    (f"min_size: 6 max_size: 11 aspect_ratio: 2 flip: true clip: false step: 4 {VARIANCES}", 4),
    (f"min_size: 12.6 aspect_ratio: 2 aspect_ratio: 3 flip: true clip: false {VARIANCES}", 5),
)
DECODING = {
    "num_classes": CLASSES,
    "share_location": "true",
    "background_label_id": 0,
    "nms_param": "{ nms_threshold: 0.45 top_k: 30 }",
    "code_type": "CENTER_SIZE",
    "keep_top_k": 40,
    "confidence_threshold": 0.55,
}
CASES = {
    "usual": {},
    "full_table": {"keep_top_k": 12, "confidence_threshold": 0.01},
    "few_candidates": {"nms_param": "{ nms_threshold: 0.2 top_k: 5 eta: 1 }"},
    "all_candidates": {"nms_param": "{ nms_threshold: 0.1 }", "confidence_threshold": 0.3},
    "nothing_found": {"confidence_threshold": 0.9999},
    "corners": {"code_type": "CORNER"},
    "unit_variance": {"heads": [("min_size: 9 clip: false variance: 1", 1)] * 2},
    "clipped_boxes": {"clip": "true"},
    "boxes_by_class": {"share_location": "false"},
    "last_is_background": {"background_label_id": CLASSES - 1},
    "no_background": {"background_label_id": CLASSES},
    "several_sizes": {
        "heads": (
            ("min_size: [5, 9] max_size: [8, 14] aspect_ratio: 2 clip: false variance: 0.1", 8),
            ("min_size: 14 aspect_ratio: [1, 2] flip: false clip: true variance: 0.3", 2),
        )
    },
    "own_grid": {
        "heads": (
            ("min_size: 7 step_h: 3 step_w: 5 offset: 0.25 clip: false variance: 0.1", 1),
            ("min_size: 20 step: 7 clip: false variance: 0.1", 1),
        )
    },
    "widths_and_heights": {
        "heads": (
            ("width: 4 width: 9 height: 7 height: 5 clip: false variance: 0.1", 2),
            ("min_size: 20 clip: false variance: 0.1", 1),
        )
    },
}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    """Encodes a protobuf field that has a length. The numbers are those of caffe.proto."""
    return varint(number << 3 | 2) + varint(len(content)) + content


def blob(values):
    shape = field(7, field(1, b"".join(map(varint, values.shape))))
    return field(7, shape + field(5, values.astype("<f4").tobytes()))


class Net:
    def __init__(self):
        self.text = 'input: "data"\n' + "".join(f"input_dim: {n}\n" for n in (1, *SHAPE[1:]))
        self.weights, self.rng = b"", np.random.default_rng(0)

    def add(self, name, kind, bottoms, settings=""):
        ends = "".join(f'bottom: "{bottom}" ' for bottom in bottoms)
        self.text += f'layer {{ name: "{name}" type: "{kind}" {ends}top: "{name}" {settings} }}\n'
        return name

    def conv(self, name, bottom, inputs, outputs, stride=1, gain=1.5):
        kernel = self.rng.normal(0, gain / np.sqrt(9 * inputs), (outputs, inputs, 3, 3))
        blobs = blob(kernel) + blob(self.rng.normal(0, 0.1, outputs))
        self.weights += field(100, field(1, name.encode()) + blobs)
        settings = f"num_output: {outputs} kernel_size: 3 pad: 1 stride: {stride}"
        return self.add(name, "Convolution", [bottom], f"convolution_param {{ {settings} }}")

    def head(self, name, bottom, outputs, gain):
        x = self.conv(name, bottom, 4, outputs, gain=gain)
        order = "permute_param { order: 0 order: 2 order: 3 order: 1 }"
        return self.add(f"{name}_flat", "Flatten", [self.add(f"{name}_hwc", "Permute", [x], order)])


def detector(heads=HEADS, **changes):
    net, decoding = Net(), DECODING | changes
    sets_of_boxes = 1 if decoding["share_location"] == "true" else CLASSES
    x, offsets, scores, priors = "data", [], [], []
    for n, (settings, boxes) in enumerate(heads):
        x = net.conv(f"conv{n}", x, *((4, 4, 2) if n else (3, 4, 4)))
        x = net.add(f"relu{n}", "ReLU", [x])
        offsets.append(net.head(f"loc{n}", x, 4 * boxes * sets_of_boxes, 0.5))
        scores.append(net.head(f"conf{n}", x, CLASSES * boxes, 1))
        settings = f"prior_box_param {{ {settings} }}"
        priors.append(net.add(f"priors{n}", "PriorBox", [x, "data"], settings))
    net.add("loc", "Concat", offsets)
    net.add("conf", "Concat", scores)
    net.add("priors", "Concat", priors, "concat_param { axis: 2 }")
    shape = f"reshape_param {{ shape {{ dim: 0 dim: -1 dim: {CLASSES} }} }}"
    net.add("by_prior", "Reshape", ["conf"], shape)
    net.add("softmax", "Softmax", ["by_prior"], "softmax_param { axis: 2 }")
    net.add("scores", "Flatten", ["softmax"])
    settings = " ".join(f"{name}: {value}" for name, value in decoding.items())
    settings = f"detection_output_param {{ {settings} }}"
    net.add("found", "DetectionOutput", ["loc", "scores", "priors"], settings)
    return net


def record(net, folder):
    folder.mkdir()
    (folder / "net.prototxt").write_text(net.text)
    (folder / "net.caffemodel").write_bytes(net.weights)
    recipe = {"seed": 0, "shape": SHAPE}
    facts = {"opencv": cv2.__version__, "seeded": {"in:data": recipe}}
    (folder / "case.json").write_text(json.dumps(facts))
    loaded = cv2.dnn.readNetFromCaffe(str(folder / "net.prototxt"), str(folder / "net.caffemodel"))
    tables = []
    for image in np.float32(np.random.RandomState(recipe["seed"]).uniform(-1, 1, SHAPE)):
        loaded.setInput(image[None])
        priors, found = loaded.forward(["priors", "found"])
        tables.append(found.copy())
    np.savez(folder / "net.npz", **{"out:priors": priors, "out:found": np.concatenate(tables)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        for name, changes in CASES.items():
            record(detector(**changes), Path(root) / name)
        shutil.make_archive(str(Path(__file__).with_name("ssd")), "zip", root)
