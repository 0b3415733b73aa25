"""The precisions that a file can be written in."""

PRECISIONS = ("float32", "float16", "dynamic", "int8", "int16x8")
