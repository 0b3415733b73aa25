"""A flat view of a Keras model, made of primitive ops, and the rewrites on it."""
