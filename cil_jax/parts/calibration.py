"""Correcting prototypes that are the mean of only a few images."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cil_jax.parts.geometry import EXACT, cosine, normalise

Prototypes = Float[Array, "classes d"]

_SHARPNESS = 16


def base_weights(later: Prototypes, base: Float[Array, "base d"]) -> Float[Array, "classes base"]:
    """How much each base class counts for a later one: a softmax of their prototypes' cosines."""
    return jax.nn.softmax(_SHARPNESS * cosine(later, base))


def towards_base(prototypes: Prototypes, base_classes: int, share: float) -> Prototypes:
    """Move each later prototype by `share` towards the base prototypes, weighted by a softmax of their cosines.

    This is TEEN (Wang et al., 2023, Eq. 3 to 6), with unit prototypes as in its authors' code. Its alpha is 1 - share.
    """
    base, later = jnp.split(prototypes, [base_classes])
    weights = base_weights(later, base)
    moved = (1 - share) * normalise(later) + share * normalise(jnp.matmul(weights, normalise(base), precision=EXACT))
    return jnp.concatenate([base, normalise(moved) * jnp.linalg.norm(later, axis=1, keepdims=True)])
