"""Replay memory, and choosing the samples that stand for a class."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cil_jax.data.feeds import PADDING, Samples
from cil_jax.training.geometry import normalise

Labelled = tuple[np.ndarray, np.ndarray]
"""Rows of a data set, and the output column of each."""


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
        return self._filled(classes, samples, herd(features, samples.labels, classes, self.rows.shape[1]))

    def drawn(self, key: PRNGKeyArray, samples: Samples, classes: Sequence[int]) -> "Memory":
        """With exemplars of `classes` drawn from `samples` at random, and none twice."""
        if not self.rows.size or not classes:
            return self
        order = np.asarray(jax.random.permutation(key, len(samples.labels)))
        picked = np.full((len(classes), self.rows.shape[1]), PADDING)
        for places, label in zip(picked, classes, strict=True):
            members = order[samples.labels[order] == label][: len(places)]
            places[: len(members)] = members
        return self._filled(classes, samples, picked)

    def _filled(
        self, classes: Sequence[int], samples: Samples, picked: Int[np.ndarray, "classes per_class"]
    ) -> "Memory":
        rows = np.array(self.rows)
        rows[list(classes)] = np.where(picked == PADDING, PADDING, samples.rows[picked])
        return Memory(jnp.asarray(rows))


def replayed(memory: Memory, per_class: int, shown: Sequence[Labelled]) -> Labelled:
    """The exemplars for a benchmark to replay, once it is sure that they break none of its rules.

    Args:
        shown: The samples of the stages so far.
    """
    table = np.asarray(memory.rows)
    labels, places = np.nonzero(table != PADDING)
    rows = table[labels, places]
    if np.bincount(labels).max(initial=0) > per_class:
        raise ValueError(f"the method's memory holds more than memory.per_class = {per_class} of a class")
    pairs = [own.astype(int) * len(table) + own_labels for own, own_labels in shown]
    if not np.isin(rows.astype(int) * len(table) + labels, np.concatenate([[-1], *pairs])).all():
        raise ValueError("the method's memory names an image that it was never shown with that label")
    return rows, labels


def herd(
    features: Float[Array, "n d"], labels: Int[np.ndarray, "n"], classes: Sequence[int] | np.ndarray, count: int
) -> Int[np.ndarray, "classes count"]:
    """Pick each class's exemplars so that their running mean stays nearest to the class's (iCaRL, Algorithm 4).

    Features are normalised first, and no sample is picked twice.

    Returns:
        Positions in `features`, in the order picked, and `PADDING` once a class has no more samples.
    """
    groups = [np.flatnonzero(labels == label) for label in classes]
    room = 1 << max(map(len, groups), default=0).bit_length()  # A power of two, so that most stages share a program.
    members = np.full((len(groups), room), PADDING)
    for places, group in zip(members, groups, strict=True):
        places[: len(group)] = group
    return np.asarray(_herd_classes(features, members, count))


@partial(jax.jit, static_argnames="count")
def _herd_classes(
    features: Float[Array, "n d"], members: Int[Array, "classes room"], count: int
) -> Int[Array, "classes count"]:
    return jax.vmap(lambda own: _herd_class(features, own, count))(members)


def _herd_class(features: Float[Array, "n d"], members: Int[Array, "room"], count: int) -> Int[Array, "count"]:
    real, units = members != PADDING, normalise(features[members])
    mean = units.sum(0, where=real[:, None]) / jnp.maximum(real.sum(), 1)
    lengths = jnp.square(units).sum(1)

    def pick(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        # `wanted` is the vector that would put the running mean exactly on the class's.
        wanted, free = carry
        distances = lengths - 2 * (units * wanted).sum(1)
        best = jnp.where(free, distances, jnp.inf).argmin()
        carry = wanted + mean - units[best], free.at[best].set(False)
        return carry, jnp.where(free[best], members[best], PADDING)

    return jax.lax.scan(pick, (mean, real), length=count)[1]
