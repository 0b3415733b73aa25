"""Runs a TFLite file on LiteRT or on TFLite Micro. Nothing here imports TensorFlow."""

from lingvo_lite.runtime.isolated import Timeout

__all__ = ["Timeout"]
