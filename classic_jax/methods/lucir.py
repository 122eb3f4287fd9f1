"""LUCIR: a cosine head, features held to the teacher's, and a margin for exemplars over the new classes.

Hou et al. (2019), on the schedule of `train`. The head predicts, and there is no balanced finetuning. Their ResNet
has no last ReLU: set `model.final_relu=false`, as the sweep `classic/baselines` does.
"""

from cil_jax.parts import CosineHead, Method, Setup, imprint_means, rehearsal
from cil_jax.parts.lucir import LucirOptions, lucir_terms


def lucir(options: LucirOptions, setup: Setup) -> Method:
    """Old columns are held, and new ones start at their classes' means."""
    return rehearsal(setup, terms=lucir_terms(options), head=CosineHead(), imprint=imprint_means, hold_old=True)
