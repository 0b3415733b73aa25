"""The data sources, which give an experiment its splits."""
