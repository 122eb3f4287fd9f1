"""ER-infinite: replay of every earlier image, under the one label that it came with.

As in the IIRC benchmark (Abdelsalam et al., 2021), but for keeping the last epoch and not the best.
"""

from dataclasses import replace

from cil_jax.parts import (
    Method,
    Setup,
    rehearsal,
)


def er_infinite(setup: Setup) -> Method:
    """The benchmark replays the images, so the method keeps none."""
    return replace(rehearsal(setup, memory=None), history="incomplete")
