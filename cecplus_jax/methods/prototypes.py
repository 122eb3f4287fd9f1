"""Plain prototypes: the class mean with the nearest cosine, on the frozen pretrained encoder."""

from cecplus_jax.pretraining import pretrain
from cil_jax.parts import Method, Setup, on_prototypes


def prototypes(setup: Setup) -> Method:
    """Pretrain on the base session, then only average features."""
    return on_prototypes(setup, pretrain(setup))
