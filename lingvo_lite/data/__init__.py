"""Users' files and folders, and how their examples are divided. It needs no TensorFlow."""
