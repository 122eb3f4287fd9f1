"""Replay memory, and choosing the samples that stand for a class."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from cil_jax.data.feeds import PADDING, Samples
from cil_jax.training.geometry import EXACT, class_means, normalise


@struct.dataclass
class Memory:
    """Each class's exemplars, as row numbers in the data set and `PADDING` for empty places.

    A method keeps one as `state.memory`, and the benchmark adds those images to the next stage's samples.
    """

    rows: Int[Array, "classes per_class"]

    @classmethod
    def empty(cls, classes: int, per_class: int) -> "Memory":
        """Room for `per_class` exemplars of every class."""
        return cls(jnp.full((classes, per_class), PADDING, jnp.int32))

    def herded(self, features: Float[Array, "n d"], samples: Samples, classes: Sequence[int]) -> "Memory":
        """With exemplars of `classes` picked from `samples`, whose features these are."""
        if not self.rows.size or not classes:
            return self
        columns = jnp.asarray(classes)
        picked = herd(features, samples.labels, columns, self.rows.shape[1])
        return Memory(
            self.rows.at[columns].set(jnp.where(picked == PADDING, PADDING, jnp.asarray(samples.rows)[picked]))
        )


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
