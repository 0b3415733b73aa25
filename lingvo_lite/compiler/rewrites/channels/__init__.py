"""Removes the channels that make no difference."""
