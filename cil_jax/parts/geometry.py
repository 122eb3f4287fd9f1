"""Operations on feature vectors that several methods use."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

# Accelerators otherwise round float32 operands to as few as 8 bits, which is too coarse to rank near neighbours.
EXACT = jax.lax.Precision.HIGHEST


def normalise(vectors: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
    """Scale to unit length. A zero vector stays zero, with a finite gradient."""
    return vectors * _inverse_lengths(vectors)


def cosine(features: Float[Array, "n d"], weights: Float[Array, "classes d"]) -> Float[Array, "n classes"]:
    """The cosine of the angle between each feature and each class's weights."""
    products = jnp.einsum("nd,cd->nc", features, weights, precision=EXACT)
    return products * _inverse_lengths(features) * _inverse_lengths(weights).T


def squared_distances(features: Float[Array, "n d"], others: Float[Array, "m d"]) -> Float[Array, "n m"]:
    """Euclidean, between each feature and each of the others."""
    products = jnp.matmul(features, others.T, precision=EXACT)
    return jnp.square(features).sum(1, keepdims=True) - 2 * products + jnp.square(others).sum(1)


def class_sums(
    values: Float[Array, "n d"], labels: Int[Array | np.ndarray, "n"], classes: int
) -> tuple[Float[Array, "classes d"], Float[Array, "classes"]]:
    """Each class's sum and count. Padding, labelled -1, enters neither."""
    members = jax.nn.one_hot(labels, classes, dtype=values.dtype)
    return jnp.matmul(members.T, values, precision=EXACT), members.sum(0)


def class_means(sums: Float[Array, "classes d"], counts: Float[Array, "classes"]) -> Float[Array, "classes d"]:
    """Each class's mean, or zeros if it has no samples."""
    return sums / jnp.maximum(counts, 1)[:, None]


def _inverse_lengths(vectors: Float[Array, "*n d"]) -> Float[Array, "*n 1"]:
    return jax.lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(-1, keepdims=True), 1e-12))
