"""Finetuning: train on each task alone, with no memory. The floor.

The softmax covers every seen class. In PyCIL's finetuning it covers only the task's own.
"""

from cil_jax.parts import Method, Setup, rehearsal


def finetune(setup: Setup) -> Method:
    """Labels only."""
    return rehearsal(setup, memory=None)
