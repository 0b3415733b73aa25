"""The steps from a Keras model to a file, and the checks that the file must pass."""
