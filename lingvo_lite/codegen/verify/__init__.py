"""Holds the C to its file."""
