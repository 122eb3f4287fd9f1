"""Plain prototypes: the class mean with the nearest cosine, on an encoder that only the first task trains."""

from cil_jax.parts import Method, Setup, on_prototypes
from classic_jax.training import train_first_task


def prototypes(setup: Setup) -> Method:
    """It keeps no images."""
    return on_prototypes(setup, train_first_task(setup))
