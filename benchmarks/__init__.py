"""Timings, and the PyTorch peers that they are compared with. `docs/performance.md` has the method."""
