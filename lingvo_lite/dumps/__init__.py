"""Dumps of inputs, weights and layer outputs, for checking a port written by hand."""
