"""The kernels of each core."""
