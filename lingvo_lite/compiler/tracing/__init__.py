"""Turns a Keras model into a graph of primitive ops."""
