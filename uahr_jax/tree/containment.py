"""Finding parents from class means alone.

If a class is one of the parts of a mixture, its images resemble the mixture's about as much as those resemble each
other. Two siblings resemble each other less than either resembles itself.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cil_jax.parts.geometry import EXACT, class_means
from uahr_jax.hda import NO_PARENT
from uahr_jax.tree.paths import Parents, lineage

Sums = Float[Array, "classes d"]
Counts = Float[Array, "classes"]
Pairs = Float[Array, "classes classes"]

# Over its image count, added to a parent's resemblance to itself, which a few images can put far too low.
_DOUBT = 0.3
# Containment above this is no further evidence, and among such parents the deepest is the nearest.
_FULL, _PER_LEVEL, _TIE_BREAK = 0.9, 0.1, 0.01


def resemblance(sums: Sums, counts: Counts) -> Pairs:
    """The mean cosine between two different images, one of each class. It is 1 within a class of one image."""
    means = class_means(sums, counts)
    between = jnp.matmul(means, means.T, precision=EXACT)
    return jnp.fill_diagonal(between, jnp.where(counts > 1, _within(sums, counts), 1), inplace=False)


def directions(sums: Sums, counts: Counts) -> Sums:
    """Each class's mean at about unit length, and longer for a class of few images.

    Noise lengthens the mean of a few images, so that plain cosines would favour the parent with many. Half of that
    excess is taken out of the squared length that the mean is divided by.
    """
    means = class_means(sums, counts)
    squared = (jnp.square(means).sum(1) + jnp.maximum(_within(sums, counts), 0)) / 2
    return means / jnp.sqrt(jnp.maximum(squared, 1e-12))[:, None]


def containment(alike: Pairs, counts: Counts, unrelated: Float[Array, ""]) -> Pairs:
    """How far each row's class lies within each column's: 0 for unrelated classes, and about 1 for its parent."""
    own = jnp.diagonal(alike) - unrelated + _DOUBT / jnp.maximum(counts, 1)
    return (alike - unrelated) / jnp.maximum(own, 1e-3)


def infer_parents(
    sums: Sums, counts: Counts, arrival: Int[Array, "classes"], before: Parents, phase: int, threshold: float
) -> Parents:
    """For each class, the deepest class of an earlier phase that contains it, if any reaches `threshold`.

    Args:
        sums: Of unit features.
        before: The parents after the phase before. They give depths, and say which classes are unrelated.
    """
    alike, ancestors = resemblance(sums, counts), lineage(before).astype(sums.dtype)
    old = (arrival >= 0) & (arrival < phase)
    apart = old[:, None] & old & (ancestors @ ancestors.T == 0)
    within = containment(alike, counts, alike.sum(where=apart) / jnp.maximum(apart.sum(), 1))
    candidates = (arrival >= 0) & (arrival < arrival[:, None]) & (within >= threshold)
    merit = jnp.minimum(within, _FULL) + _TIE_BREAK * within + _PER_LEVEL * ancestors.sum(1)
    return jnp.where(candidates.any(1), jnp.where(candidates, merit, -jnp.inf).argmax(1), NO_PARENT)


def _within(sums: Sums, counts: Counts) -> Counts:
    return (jnp.square(sums).sum(1) - counts) / jnp.maximum(counts * (counts - 1), 1)
