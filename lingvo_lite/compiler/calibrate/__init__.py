"""Finds the quantization parameters, and rounds the kernels, on samples."""
