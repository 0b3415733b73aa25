"""Results as tables, pages and plots. Nothing here imports TensorFlow."""
