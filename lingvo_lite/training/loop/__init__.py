"""Trains one phase: its steps, epochs, callbacks and checkpoint."""
