"""Writes the ops that run on whole tensors, in the same C for every core."""
