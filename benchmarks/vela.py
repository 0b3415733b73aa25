"""Counts the operators that Arm's Vela compiler leaves on the CPU, for an Ethos-U55."""

import argparse
import re
import subprocess
import tempfile
import warnings
from pathlib import Path

import lingvo_lite as ll
from benchmarks import models
from benchmarks.common import print_table

NETS = {
    "DS-CNN": ll.models.ds_cnn((49, 10, 1), 12),
    "ResNet-8": ll.models.resnet8((32, 32, 3), 10),
    "MobileNet v1": ll.models.mobilenet_v1((96, 96, 3), 2, 0.25),
    "MobileNet v2": ll.models.mobilenet_v2((96, 96, 3), 10, 0.35),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vela", help="the command of ethos-u-vela")
    command, rows = parser.parse_args().vela, []
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for name, tree in NETS.items():
            model, path = tree.Instantiate(), Path(folder, "net.tflite")
            # An untrained MobileNet's outputs fade to nothing, and only its ops matter here.
            ll.export(
                model, path, "int8", models.inputs(name, model, 8), target="micro", tolerance=10
            )
            words = [command, path, "--accelerator-config=ethos-u55-128", f"--output-dir={folder}"]
            printed = subprocess.run(words, capture_output=True, text=True, check=True).stdout
            rows.append([name, *re.findall(r"[CN]PU operators = (\d+)", printed)])
    print_table(["Model", "Operators on the CPU", "On the NPU"], rows)


if __name__ == "__main__":
    main()
