"""Builds a Keras 3 model from a file of Keras 2, without running any code from the file."""
