"""Turns the ops of a file into the layers that kernels compute."""
