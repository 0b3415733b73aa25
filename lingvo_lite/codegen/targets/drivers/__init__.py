"""Walks over a band for the inner kernels of any core, and of any element type.

`convolution.Convolve` drives a matrix product. `sliding.Sliding` drives a kernel that treats each
channel on its own, such as a depthwise convolution or pooling. `sliding.each_window` only finds
the windows, for a kernel that handles the padding itself.
"""
