"""Replay memory, and choosing the samples that stand for a class."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cil_jax.data.feeds import PADDING, Samples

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
    # On the host: the work is small, and classes of new sizes would each need a program compiled.
    vectors, picked = np.asarray(features), np.full((len(classes), count), PADDING)
    for places, label in zip(picked, classes, strict=True):
        members = np.flatnonzero(labels == label)
        if len(members):
            places[: len(members)] = members[_herd_class(vectors[members], min(count, len(members)))]
    return picked


def _herd_class(features: Float[np.ndarray, "n d"], count: int) -> list[int]:
    units = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-6)
    mean, lengths = units.mean(0), np.square(units).sum(1)
    wanted, picked = mean, []  # `wanted` is the vector that would put the running mean exactly on the class's.
    for _ in range(count):
        best = int((lengths - 2 * (units @ wanted)).argmin())
        picked.append(best)
        wanted = wanted + mean - units[best]
        lengths[best] = np.inf  # So that it is never the nearest again.
    return picked
