"""CEC+ and UAHR in PyTorch: as this field usually writes them, and tuned."""
