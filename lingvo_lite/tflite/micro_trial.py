"""Allocates and runs a file on TFLite Micro, in a process of its own, since a failure can abort.

Usage: micro_trial.py ARENA_BYTES < file. Micro itself prints the arena's use, or its complaint.
"""

import sys

if __name__ == "__main__":
    import numpy as np
    from tflite_micro.python.tflite_micro import runtime

    content = sys.stdin.buffer.read()
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=int(sys.argv[1]))
    for index in range(len(runtime.convert_bytearray_to_object(content).subgraphs[0].inputs)):
        details = interpreter.get_input_details(index)
        interpreter.set_input(np.ones(details["shape"], details["dtype"]), index)
    interpreter.invoke()
    interpreter.print_allocations()
