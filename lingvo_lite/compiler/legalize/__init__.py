"""Turns each node into ops that the target has, with the types that the file stores."""
