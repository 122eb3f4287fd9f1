"""The training loop, and the runner that folds a method over a benchmark's stages."""
