"""Writes C as text: names, numbers, and sections of definitions with their sizes."""
