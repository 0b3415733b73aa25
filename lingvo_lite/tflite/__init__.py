"""The TFLite file format and its builtin ops. Nothing here imports TensorFlow."""
