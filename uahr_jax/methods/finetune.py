"""Finetuning: train on each phase alone, with no memory. The floor.

As in the IIRC benchmark (Abdelsalam et al., 2021), the loss covers every seen column, so the phase's images are
negatives for all old classes. The last epoch is kept, where the benchmark keeps the best on in-task validation.
"""

from cil_jax.parts import Method, Setup, rehearsal


def finetune(setup: Setup) -> Method:
    """Labels only."""
    return rehearsal(setup, memory=None)
