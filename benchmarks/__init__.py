"""Timings, and the PyTorch peers that they are compared with. `docs/results.md` has the method."""
