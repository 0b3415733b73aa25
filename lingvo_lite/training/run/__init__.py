"""What a run keeps in its folder, and how it knows its data again."""
