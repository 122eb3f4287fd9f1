"""Replay memory, and choosing the samples that stand for a class."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cil_jax.core.options import option, options
from cil_jax.data.feeds import PADDING, Samples
from cil_jax.networks.encoder import Features

Labels = Int[np.ndarray, "n"]
Labelled = tuple[np.ndarray, np.ndarray]
"""Rows of a data set, and the output column of each."""


Picked = Int[np.ndarray, "classes count"]
Choose = Callable[[Float[np.ndarray, "n d"], int], Sequence[int] | np.ndarray]


@options("memory")
class MemoryOptions:
    """For the methods that replay old images."""

    per_class: int = option(20, "Exemplars kept of each class", high=10_000)

    def quota(self, classes: int) -> int:
        """How many exemplars each class may have, once there are so many classes."""
        return self.per_class


class Selection(NamedTuple):
    """A way to choose exemplars.

    Attributes:
        pick: `(features, labels, classes, count, key)` to positions, with `PADDING` once a class has no more.
    """

    pick: Callable[[Features, Labels, Sequence[int], int, PRNGKeyArray], Picked]
    needs_features: bool = True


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

    def chosen(
        self, selection: Selection, features: Features, samples: Samples, classes: Sequence[int], key: PRNGKeyArray
    ) -> "Memory":
        """With exemplars of `classes` picked from `samples`, whose features these are."""
        if not self.rows.size or not classes:
            return self
        picked = selection.pick(features, samples.labels, classes, self.rows.shape[1], key)
        rows = np.array(self.rows)
        rows[list(classes)] = np.where(picked == PADDING, PADDING, samples.rows[picked])
        return Memory(jnp.asarray(rows))

    def cut_to(self, quota: int) -> "Memory":
        """With only the first `quota` exemplars of each class, which herding ranks best (iCaRL, Algorithm 5)."""
        return self if quota >= self.rows.shape[1] else Memory(jnp.asarray(self.rows).at[:, quota:].set(PADDING))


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


def by_class(choose: Choose) -> Selection:
    """Exemplars for `rehearsal`, from a rule for one class.

    Args:
        choose: `(features, count) -> positions`, in NumPy. It gets one class's features, [n, width], and gives `count`
            distinct positions among them. `count` is at most n.

    Example:
        >>> by_class(lambda features, count: np.linalg.norm(features, axis=1).argsort()[-count:])
    """
    return Selection(lambda features, labels, classes, count, key: _each(choose, features, labels, classes, count))


def herd(features: Features, labels: Labels, classes: Sequence[int] | np.ndarray, count: int) -> Picked:
    """Pick each class's exemplars so that their running mean stays nearest to the class's (iCaRL, Algorithm 4).

    Features are normalised first, and no sample is picked twice.

    Returns:
        Positions in `features`, in the order picked, and `PADDING` once a class has no more samples.
    """
    return _each(_herd_class, features, labels, classes, count)


def _each(
    choose: Choose, features: Features, labels: Labels, classes: Sequence[int] | np.ndarray, count: int
) -> Picked:
    # On the host: the work is small, and classes of new sizes would each need a program compiled.
    vectors, picked = np.asarray(features), np.full((len(classes), count), PADDING)
    for places, label in zip(picked, classes, strict=True):
        members = np.flatnonzero(labels == label)
        if wanted := min(count, len(members)):
            chosen = members[np.asarray(choose(vectors[members], wanted))]
            if len(chosen) != wanted or len(np.unique(chosen)) != wanted:
                raise ValueError(f"a rule for exemplars must give {wanted} distinct positions, not {chosen.tolist()}")
            places[:wanted] = chosen
    return picked


def _draw(features: Features, labels: Labels, classes: Sequence[int], count: int, key: PRNGKeyArray) -> Picked:
    order, picked = np.asarray(jax.random.permutation(key, len(labels))), np.full((len(classes), count), PADDING)
    for places, label in zip(picked, classes, strict=True):
        members = order[labels[order] == label][:count]
        places[: len(members)] = members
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


herding = by_class(_herd_class)
"""Exemplars whose running mean stays nearest to their class's, as iCaRL chooses them."""

at_random = Selection(_draw, needs_features=False)
"""Exemplars drawn uniformly, and none twice."""
