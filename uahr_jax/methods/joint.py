"""Incremental joint training: every image so far, with all its labels so far. The ceiling.

As in the IIRC benchmark (Abdelsalam et al., 2021), but for keeping the last epoch and not the best. It is told the true
hierarchy, which no other method is.
"""

from dataclasses import replace

from cil_jax.parts import (
    Method,
    Setup,
    rehearsal,
)


def joint(setup: Setup) -> Method:
    """The benchmark gives the images, and what each label implies."""
    return replace(rehearsal(setup, memory=None), history="complete")
