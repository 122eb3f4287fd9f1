"""Linear discriminant analysis from running sums, which are exact as long as the encoder does not change."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import EXACT, class_means, class_sums
from cil_jax.parts.heads import HeadParams

_SHRINKAGE = 0.1


class Discriminant(NamedTuple):
    """Classes as Gaussians of one covariance.

    Attributes:
        head: A linear head whose logits are the log-likelihoods, up to a constant.
        gram: The products of the centred class means, once the covariance is whitened.
        noise: What a finite sample adds, on average, to each entry of that diagonal.
    """

    head: HeadParams
    gram: Float[Array, "classes classes"]
    noise: Float[Array, "classes"]


@struct.dataclass
class Moments:
    """Each class's sum and count, and the sum of every image's outer product about its class's mean."""

    sums: Float[Array, "classes d"]
    counts: Float[Array, "classes"]
    scatter: Float[Array, "d d"]

    @classmethod
    def empty(cls, classes: int, width: int) -> "Moments":
        """No images."""
        return cls(jnp.zeros((classes, width)), jnp.zeros(classes), jnp.zeros((width, width)))

    def added(self, features: Features, labels: Int[Array, "n"]) -> "Moments":
        """With these images too, of new classes or of old ones (Chan et al., 1979)."""
        sums, counts = class_sums(features, labels, len(self.counts))
        means = class_means(sums, counts)
        residuals = jnp.where(labels[:, None] >= 0, features - means[labels], 0)
        weights = self.counts * counts / jnp.maximum(self.counts + counts, 1)
        shifts = jnp.sqrt(weights)[:, None] * (means - class_means(self.sums, self.counts))
        rows = jnp.concatenate([residuals, shifts])
        return Moments(self.sums + sums, self.counts + counts, self.scatter + jnp.matmul(rows.T, rows, precision=EXACT))

    def discriminant(self) -> Discriminant:
        """The fewer the images, the further the covariance is shrunk towards its mean variance."""
        width, images = len(self.scatter), jnp.maximum(self.counts.sum(), 1)
        covariance, identity = self.scatter / images, jnp.eye(width)
        ridge = (_SHRINKAGE * width / images * jnp.trace(covariance) + 1e-6) / width
        inverse = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(covariance + ridge * identity), identity)

        centre = self.sums.sum(0) / images
        means = jnp.where(self.counts[:, None] > 0, class_means(self.sums, self.counts) - centre, 0)
        kernel = jnp.matmul(inverse, means.T, precision=EXACT)
        gram = jnp.matmul(means, kernel, precision=EXACT)
        bias = -jnp.matmul(centre, kernel, precision=EXACT) - jnp.diagonal(gram) / 2
        noise = (inverse * covariance).sum() / jnp.maximum(self.counts, 1)
        return Discriminant({"kernel": kernel, "bias": bias}, gram, noise)
