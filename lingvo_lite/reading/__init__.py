"""Reads the data that users keep in folders, pictures and CSV files, without TensorFlow."""
