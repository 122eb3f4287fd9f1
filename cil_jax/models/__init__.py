"""Models that learn from folders and label new images."""
