"""Incremental implicitly-refined classification (IIRC): the phase protocol, UAHR and its baselines."""
