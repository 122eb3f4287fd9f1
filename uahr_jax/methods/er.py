"""Experience replay: finetuning with random exemplars, each under the one label that it came with.

As in the IIRC benchmark (Abdelsalam et al., 2021), but for keeping the last epoch and not the best.
"""

from cil_jax.parts import Method, Setup, at_random, rehearsal


def er(setup: Setup) -> Method:
    """Labels only."""
    return rehearsal(setup, memory=at_random)
