"""Which tensors are quantized, which share a range, and how ranges are found."""
