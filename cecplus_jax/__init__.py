"""Few-shot class-incremental learning: the session protocol, CEC+ and its baselines."""
