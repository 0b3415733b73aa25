"""Measures how far results are from those that are wanted."""
