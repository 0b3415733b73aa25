"""Quantization-aware training: the layers that fake-quantize, and the models made of them."""
