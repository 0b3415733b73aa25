"""Runs a folder of files on whichever TFLite runtime this Python has, for `old_runtimes.py`.

It imports nothing of this package, and runs on Python 3.8. Each `NAME.tflite` has its inputs in
`NAME.npz`. Its first output goes to `NAME.npy` in a second folder, unless the runtime fails.
"""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np

MODULES = {
    "tflite_runtime": "tflite_runtime.interpreter",
    "ai_edge_litert": "ai_edge_litert.interpreter",
    "tensorflow": "tensorflow.lite.python.interpreter",
}


def run(runtime, path: Path, results: Path) -> None:
    """Runs it with and without XNNPACK, since apps do both."""
    outputs, kinds = [], runtime.OpResolverType
    for kind in (kinds.AUTO, kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        interpreter = runtime.Interpreter(str(path), experimental_op_resolver_type=kind)
        interpreter.allocate_tensors()
        inputs = np.load(path.with_suffix(".npz")).values()
        for position, x in enumerate(inputs):
            interpreter.set_tensor(interpreter.get_input_details()[position]["index"], x)
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    np.save(results / path.stem, outputs)


def main() -> None:
    files, results = map(Path, sys.argv[1:])
    package = next(filter(importlib.util.find_spec, MODULES))
    runtime = importlib.import_module(MODULES[package])
    for path in sorted(files.glob("*.tflite")):
        if os.fork() == 0:  # An old runtime may crash on a file.
            try:
                run(runtime, path, results)
            except (RuntimeError, ValueError) as error:
                print(path.stem, error, file=sys.stderr, flush=True)
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    main()
