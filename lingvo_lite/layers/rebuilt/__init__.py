"""The layers of a model that was rebuilt from a graph, and how a file stores their ops."""
