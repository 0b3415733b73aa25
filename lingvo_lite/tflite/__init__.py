"""Converts, checks, runs and inspects TFLite files."""
