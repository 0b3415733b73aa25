"""Checks the labels and the normalization that a file gives to apps."""
