"""Writes the text of the C files."""
