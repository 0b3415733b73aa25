"""Builds a Keras 3 model from an `.h5` file of Keras 2, without running any code from the file."""
