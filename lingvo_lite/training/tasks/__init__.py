"""What an experiment learns: its targets, its loss and its scores."""
