"""The training loop and the pieces that methods build their jobs from."""
