"""Takes a Keras model to a checked file. `export.py` and `compile.py` show the way through."""
