"""Orders of samples other than a shuffle. Each draws the positions of a whole epoch, batch after batch."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cil_jax.data.feeds import PADDING, Samples
from cil_jax.devices import mesh


@struct.dataclass
class Alternating:
    """Batches that alternate between two sets of samples, `size` of each. Both are shuffled, and repeat as needed."""

    first: Bool[np.ndarray, "capacity"]
    second: Bool[np.ndarray, "capacity"]
    size: int = struct.field(pytree_node=False)

    def __call__(self, key: PRNGKeyArray) -> Int[Array, "places"]:
        length = -(-len(self.first) // self.size) * self.size
        keys, sets = jax.random.split(key), (self.first, self.second)
        return jnp.stack([_cycle(*pair, length) for pair in zip(keys, sets, strict=True)], 1).ravel()


@struct.dataclass
class Episodes:
    """Batches of `images` distinct samples from each of `ways` distinct classes, and then samples from a shuffle.

    Attributes:
        members: Each class's positions, padded.
        others: How many of the shuffled samples a batch has. `batch_size` can add repeats, to divide among devices.
    """

    members: Int[np.ndarray, "classes most"]
    real: Bool[np.ndarray, "capacity"]
    ways: int = struct.field(pytree_node=False)
    images: int = struct.field(pytree_node=False)
    batches: int = struct.field(pytree_node=False)
    others: int = struct.field(pytree_node=False)
    batch_size: int = struct.field(pytree_node=False)

    @classmethod
    def of(cls, samples: Samples, ways: int, images: int, batches: int, others: int = 0) -> "Episodes":
        """For epochs of `batches` batches, from samples whose labels start at 0."""
        members, devices = class_members(samples.labels, samples.labels.max() + 1), mesh.device_count()
        size = -(-(ways * images + others) // devices) * devices
        return cls(members, samples.labels != PADDING, ways, images, batches, others, size)

    def __call__(self, key: PRNGKeyArray) -> Int[Array, "places"]:
        episodes_key, others_key = jax.random.split(key)
        lots = jax.random.uniform(episodes_key, (self.batches, self.ways, 1 + self.images))
        _, episodes = jax.vmap(lambda lots: draw_episode(self.members, lots[:, 0], lots[:, 1:]))(lots)
        others = _cycle(others_key, self.real, self.batches * self.others).reshape(self.batches, self.others)
        batches = jnp.concatenate([episodes.reshape(self.batches, -1), others], 1)
        return batches[:, jnp.arange(self.batch_size) % batches.shape[1]].ravel()


def class_members(labels: Int[np.ndarray, "n"], classes: int) -> Int[np.ndarray, "classes most"]:
    """Each class's positions, padded to the largest class."""
    groups = [np.flatnonzero(labels == label) for label in range(classes)]
    most = max(map(len, groups))
    return np.stack([np.pad(group, (0, most - len(group)), constant_values=PADDING) for group in groups])


def draw_episode(
    members: Int[Array | np.ndarray, "classes most"],
    class_lots: Float[Array, "ways"],
    image_lots: Float[Array, "ways images"],
) -> tuple[Int[Array, "ways"], Int[Array, "ways images"]]:
    """Distinct classes, and the positions of distinct images of each, from lots in [0, 1)."""
    members = jnp.asarray(members)
    classes = _distinct(class_lots, jnp.array(len(members)))
    places = jax.vmap(_distinct)(image_lots, (members != PADDING).sum(1)[classes])
    return classes, members[classes[:, None], places]


def _cycle(key: PRNGKeyArray, chosen: Bool[np.ndarray, "capacity"], length: int) -> Int[Array, "length"]:
    order = jnp.argsort(jnp.where(chosen, jax.random.uniform(key, chosen.shape), 2))
    return order[jnp.arange(length) % chosen.sum()]


def _distinct(lots: Float[Array, "k"], size: Int[Array, ""]) -> Int[Array, "k"]:
    """A uniform draw from range(size) without replacement, from k lots in [0, 1), where shuffling would take `size`."""
    order = jnp.arange(len(lots))
    # Pick i is a place among the numbers that the picks before it left. Put those back, last first.
    places = (lots * (size - order)).astype(int)
    return jax.lax.fori_loop(0, len(lots), lambda i, p: p + ((order > order[~i]) & (p >= p[~i])), places)
