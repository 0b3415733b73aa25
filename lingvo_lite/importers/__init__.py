"""Opens other tools' files, and Keras files of every age, as Keras models."""
