"""From sound to the keywords in it: features, the detector, and their record in a file."""
