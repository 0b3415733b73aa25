"""Samples, and running a graph on them in float."""
