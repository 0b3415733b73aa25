"""Allocates and runs a file on TFLite Micro, in a process of its own, since a failure can abort.

Usage: micro_trial.py ARENA_BYTES... < file. For each size in turn, Micro itself prints the arena's
use, or its complaint, which ends the process.
"""

import sys

if __name__ == "__main__":
    import numpy as np
    from tflite_micro.python.tflite_micro import runtime

    content = sys.stdin.buffer.read()
    inputs = runtime.convert_bytearray_to_object(content).subgraphs[0].inputs
    for size in sys.argv[1:]:
        interpreter = runtime.Interpreter.from_bytes(content, arena_size=int(size))
        for index in range(len(inputs)):
            details = interpreter.get_input_details(index)
            interpreter.set_input(np.ones(details["shape"], details["dtype"]), index)
        interpreter.invoke()
        interpreter.print_allocations()
