"""Reads pictures, sounds and CSV files as arrays."""
