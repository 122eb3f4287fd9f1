"""Finetuning: train the whole network on each session's few images, with no memory. The floor.

Ft-CNN of Tao et al. (2020), with the deviations of `cecplus_jax.tuning`.
"""

from cil_jax.parts import Method, Setup, rehearsal


def finetune(setup: Setup) -> Method:
    """Cross-entropy over all seen classes."""
    return rehearsal(setup, memory=None)
