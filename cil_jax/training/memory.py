"""Choosing the samples that stand for a class."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cil_jax.data.feeds import PADDING
from cil_jax.training.geometry import EXACT, class_means, normalise


@partial(jax.jit, static_argnames="count")
def herd(
    features: Float[Array, "n d"], labels: Int[Array, "n"], classes: Int[Array, "classes"], count: int
) -> Int[Array, "classes count"]:
    """Pick each class's exemplars so that their running mean stays nearest to the class's (iCaRL, Algorithm 4).

    Features are normalised first, and no sample is picked twice.

    Returns:
        Positions in `features`, in the order picked, and `PADDING` once a class has no more samples.
    """
    features = normalise(features)
    members = labels == classes[:, None]
    means = class_means(jnp.matmul(members.astype(features.dtype), features, precision=EXACT), members.sum(1))
    lengths = jnp.square(features).sum(-1)

    def pick(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        # `wanted` is the vector that would put the running mean exactly on the class's.
        wanted, free = carry
        distances = lengths - 2 * jnp.matmul(wanted, features.T, precision=EXACT)
        best = jnp.where(free, distances, jnp.inf).argmin(1)
        carry = wanted + means - features[best], free & (jnp.arange(len(features)) != best[:, None])
        return carry, jnp.where(free.any(1), best, PADDING)

    return jax.lax.scan(pick, (means, members), length=count)[1].T
