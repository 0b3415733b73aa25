"""Decides in which order the bands are computed, and where each buffer lies."""
