"""The graph that every stage of the compiler works on. It needs only NumPy."""
