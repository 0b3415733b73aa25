"""Turns a TFLite file into plain C."""
