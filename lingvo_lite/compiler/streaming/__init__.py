"""Turns a graph for whole clips into one streaming step."""
