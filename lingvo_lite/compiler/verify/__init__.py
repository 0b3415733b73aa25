"""The proof that a file computes its model, and the grades of its rounding."""
