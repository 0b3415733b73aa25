"""The C that turns sound into features, and scores into keywords."""
