"""Predicting a path through a hierarchy, so that a label never comes without its ancestors."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cil_jax.parts.geometry import EXACT
from cil_jax.parts.heads import Logits
from uahr_jax.hda import NO_PARENT

Parents = Int[Array, "classes"]


def lineage(parents: Parents) -> Bool[Array, "classes classes"]:
    """Whether each column is the row's class or one of its ancestors."""
    found, above = jnp.eye(len(parents), dtype=bool), _or_self(parents)
    for _ in range(len(parents).bit_length()):  # Each round doubles the reach.
        found, above = found | found[above], above[above]
    return found


def path_logits(own: Float[Array, "n classes"], parents: Parents, cautious: bool = False) -> Logits:
    """Logits that are at least 0 exactly along one path from a top-level class down.

    From the top, the path goes to the child whose subtree is likeliest, and stops where the class itself is likelier
    than any child's subtree. A logit is the narrowest of the log-odds with which the class and its ancestors beat their
    best rivals.

    Args:
        own: The probability of being of each class but of none of its known children. Unseen classes have 0.
        cautious: Also stop unless the child is likelier than all else under its parent. A parent alone scores half,
            and a wrong child under the right parent a sixth.
    """
    classes, family = len(parents), parents - NO_PARENT
    mass = jnp.matmul(own, lineage(parents).astype(own.dtype), precision=EXACT).T

    def best(values: Array) -> Array:
        return jax.ops.segment_max(values, family, classes + 1)[family]

    rank = -jnp.arange(classes)[:, None]
    leading = rank == best(jnp.where(mass == best(mass), rank, -classes))
    stopping = jnp.where((parents == NO_PARENT)[:, None], 0, mass[parents] - mass if cautious else own.T[parents])
    rival = jnp.maximum(jnp.where(leading, best(jnp.where(leading, 0, mass)), best(mass)), stopping)
    tiny = jnp.finfo(own.dtype).tiny
    odds = jnp.log(jnp.maximum(mass, tiny)) - jnp.log(jnp.maximum(rival, tiny))
    odds, above = jnp.where(leading & (mass > 0), odds, jnp.minimum(odds, -1e-6)), _or_self(parents)
    for _ in range(classes.bit_length()):
        odds, above = jnp.minimum(odds, odds[above]), above[above]
    return odds.T


def _or_self(parents: Parents) -> Parents:
    return jnp.where(parents == NO_PARENT, jnp.arange(len(parents)), parents)
