"""Each class's mean and covariance. They are worked out on the host, where classes may have any size."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cil_jax.networks.encoder import Features
from cil_jax.parts.memory import Labels

Matrix = Float[np.ndarray, "d d"]


class Moments(NamedTuple):
    """Enough of each class's features to give their covariance, and to take in more.

    Attributes:
        scatters: The sums of the outer products of the features less their mean.
    """

    counts: Float[Array, "classes"]
    means: Float[Array, "classes d"]
    scatters: Float[Array, "classes d d"]

    @classmethod
    def empty(cls, classes: int, width: int) -> "Moments":
        """Of no features."""
        return cls(jnp.zeros(classes), jnp.zeros((classes, width)), jnp.zeros((classes, width, width)))

    def updated(self, features: Features, labels: Labels) -> "Moments":
        """With these features too. Padding is left out."""
        counts, means, scatters = (np.array(part) for part in self)
        vectors = np.asarray(features)
        for label in np.unique(labels[labels >= 0]):
            own = vectors[labels == label].astype(np.float64)
            centred, shift = own - own.mean(0), own.mean(0) - means[label]
            share = len(own) / (counts[label] + len(own))
            scatters[label] += centred.T @ centred + counts[label] * share * np.outer(shift, shift)
            means[label] += share * shift
            counts[label] += len(own)
        return Moments(jnp.asarray(counts), jnp.asarray(means), jnp.asarray(scatters))

    def covariances(self) -> Float[np.ndarray, "classes d d"]:
        """Unbiased, and zeros for a class of one image or none."""
        return np.asarray(self.scatters) / np.maximum(np.asarray(self.counts) - 1, 1)[:, None, None]


def with_base_covariances(
    own: Matrix, base: Float[np.ndarray, "base d d"], weights: Float[Array | np.ndarray, "base"]
) -> Matrix:
    """A few-shot class's covariance, plus those of the base classes by their `base_weights` (Goswami et al., 2024)."""
    return own + np.tensordot(np.asarray(weights), base, 1)
