"""Finding parents by writing each class's mean as a mixture of the means of later classes.

The mean of "dog" is a weighted mean of the means of its breeds. Once they have all arrived, they explain it up to
noise. Look-alikes never explain a class that is no mixture: "boy" has something that "girl" and "man" lack.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cil_jax.parts.geometry import EXACT
from uahr_jax.hda import NO_PARENT
from uahr_jax.tree.paths import Parents

Pairs = Float[Array, "classes classes"]
PerClass = Float[Array, "classes"]

_ITERATIONS = 300


def mixing_weights(gram: Pairs, allowed: Bool[Array, "classes classes"]) -> Pairs:
    """In each column, the weights of at least 0 under which the `allowed` rows' means come nearest to its own.

    This is non-negative least squares for all columns at once, by Nesterov's projected gradient descent.

    Args:
        gram: The products of the class means with each other.
    """
    rate = 1 / jnp.maximum(jnp.abs(gram).sum(1, keepdims=True), 1e-12)

    def step(number: Array, last_two: tuple[Pairs, Pairs]) -> tuple[Pairs, Pairs]:
        before, weights = last_two
        ahead = weights + number / (number + 3) * (weights - before)
        gradient = jnp.matmul(gram, ahead, precision=EXACT) - gram
        return weights, jnp.where(allowed, jnp.maximum(ahead - rate * gradient, 0), 0)

    return jax.lax.fori_loop(0, _ITERATIONS, step, (jnp.zeros_like(gram), jnp.zeros_like(gram)))[1]


def explained_share(exact_gram: Pairs, weights: Pairs) -> PerClass:
    """The share of each mean's squared length that its mixture accounts for."""
    residuals = jnp.eye(len(weights)) - weights
    unexplained = (residuals * jnp.matmul(exact_gram, residuals, precision=EXACT)).sum(0)
    return 1 - unexplained / _squared_lengths(exact_gram)


def find_parents(
    gram: Pairs, noise: PerClass, arrival: Int[Array, "classes"], explained: float, weight: float, containment: float
) -> Parents:
    """For each class the earlier one of whose mixture it is a part, or else the one that contains it, or none.

    Containment, the product of the two means over the parent's squared length, is 1 for the average child. It is the
    weaker test, and serves while some of a parent's children have yet to arrive.

    Args:
        noise: What a finite sample adds, on average, to each mean's squared length.
        explained, weight, containment: The thresholds of `UnmixOptions`.
    """
    earlier = (arrival >= 0) & (arrival < arrival[:, None])
    weights, exact_gram = mixing_weights(gram, earlier), gram - jnp.diag(noise)
    is_mixture = explained_share(exact_gram, weights) >= explained
    is_part = is_mixture & (weights > weight * weights.max(0))
    within = exact_gram / _squared_lengths(exact_gram)
    is_contained = earlier & ~is_mixture & (within >= containment)

    by_weight = jnp.where(is_part, weights, 0).argmax(1)
    by_containment = jnp.where(is_contained, within, -jnp.inf).argmax(1)
    return jnp.where(is_part.any(1), by_weight, jnp.where(is_contained.any(1), by_containment, NO_PARENT))


def _squared_lengths(gram: Pairs) -> PerClass:
    return jnp.maximum(jnp.diagonal(gram), 1e-6)
