"""A map of the features, fitted without gradients, under which cosines tell classes apart better."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import EXACT, class_means, class_sums, normalise


class Whitening(NamedTuple):
    """Centres unit features, and shrinks the directions in which a class's images vary most."""

    centre: Float[Array, "d"]
    matrix: Float[Array, "d d"]

    @classmethod
    def identity(cls, width: int) -> "Whitening":
        """One that only normalises."""
        return cls(jnp.zeros(width), jnp.eye(width))

    def __call__(self, features: Features) -> Features:
        return self.linear(normalise(features))

    def linear(self, units: Features) -> Features:
        """For features of unit length, and for their means."""
        return jnp.matmul(units - self.centre, self.matrix, precision=EXACT)


@partial(jax.jit, static_argnames="classes")
def fit(features: Features, labels: Int[Array | np.ndarray, "n"], classes: int, shrinkage: float | Array) -> Whitening:
    """The map after which the within-class variance is about 1 in every direction.

    Args:
        shrinkage: The share of the covariance that is replaced by its mean variance.
    """
    units, real = normalise(features), (labels >= 0)[:, None]
    sums, counts = class_sums(units, labels, classes)
    means = class_means(sums, counts)
    residuals = jnp.where(real, units - means[labels], 0)
    variances, axes = jnp.linalg.eigh(jnp.matmul(residuals.T, residuals, precision=EXACT) / real.sum())
    variances = (1 - shrinkage) * variances.clip(0) + shrinkage * variances.mean() + 1e-4 / len(variances)
    return Whitening(
        means.mean(0, where=counts[:, None] > 0), jnp.matmul(axes / variances**0.5, axes.T, precision=EXACT)
    )
