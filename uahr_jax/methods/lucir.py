"""LUCIR: a cosine head, features held to the teacher's, and a margin for exemplars over the new classes.

Hou et al. (2019) as the IIRC benchmark runs it, with binary cross-entropy in place of the softmax's.
"""

from cil_jax.parts import CosineHead, Method, Setup, imprint_means, rehearsal
from cil_jax.parts.lucir import LucirOptions, lucir_terms


def lucir(options: LucirOptions, setup: Setup) -> Method:
    """The scale starts at 1, and carries over from phase to phase."""
    return rehearsal(setup, terms=lucir_terms(options), head=CosineHead(), imprint=imprint_means, hold_old=True)
