"""Data sources, augmentation and batching."""
