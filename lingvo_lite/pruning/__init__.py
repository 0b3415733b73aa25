"""Fits a trained model into a budget by removing its least useful channels."""
