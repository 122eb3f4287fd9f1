"""Global representation extension: pushing each class's centre away from its nearest neighbour's (UAHR, Eq. 1)."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cil_jax.parts.geometry import EXACT, class_means, class_sums
from cil_jax.parts.losses import Scalar


def extension_loss(
    features: Float[Array, "n d"], labels: Int[Array, "n"], columns: Bool[Array, "classes"], sigma: float = 0.1
) -> tuple[Scalar, Scalar]:
    """The RBF kernel between each class's mean feature and the nearest other's, among the batch's chosen classes.

    A class alone in its batch has no neighbour and adds nothing.

    Args:
        labels: Each sample's column.
        columns: A mask of the classes that count.
        sigma: The kernel's width.

    Returns:
        The sum over those classes, which is Eq. 1, and the mean, which the released code uses.
    """
    sums, counts = class_sums(features, labels, len(columns))
    centres, present = class_means(sums, counts), columns & (counts > 0)
    pairs = present[:, None] & present & ~jnp.eye(len(columns), dtype=bool)
    distances = jnp.square(centres).sum(1) - 2 * jnp.matmul(centres, centres.T, precision=EXACT)
    nearest = jnp.where(pairs, distances, jnp.inf).argmin(1)
    kernel = jnp.exp(-jnp.square(centres - centres[nearest]).mean(1) / (2 * sigma**2))
    total = kernel.sum(where=pairs.any(1))
    return total, total / jnp.maximum(present.sum(), 1)
