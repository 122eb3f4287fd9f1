"""Incremental joint training: go on training at each task, on every image so far. The ceiling."""

from dataclasses import replace

from cil_jax.parts import Method, Setup, rehearsal


def joint(setup: Setup) -> Method:
    """The benchmark gives the earlier images."""
    return replace(rehearsal(setup, memory=None), history="complete")
