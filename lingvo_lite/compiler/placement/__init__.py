"""Decides the precision of each node, and which tensors share a scale."""
