"""Makes a graph cheaper without changing what it computes. There is one rewrite in each file."""
