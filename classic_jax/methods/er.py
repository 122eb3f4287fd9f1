"""Experience replay: finetuning on each task together with random exemplars.

PyCIL's `replay` is the same, but for herding its exemplars.
"""

from cil_jax.parts import Method, Setup, at_random, rehearsal


def er(setup: Setup) -> Method:
    """The head predicts."""
    return rehearsal(setup, memory=at_random)
