"""Runs a TFLite file on LiteRT or on TFLite Micro. Nothing here imports TensorFlow."""
