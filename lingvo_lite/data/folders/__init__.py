"""Finds the classes, splits and subjects in the layout of a folder."""
