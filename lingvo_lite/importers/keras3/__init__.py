"""Opens the files of every release of Keras 3, without running any code from them."""
