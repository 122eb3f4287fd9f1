"""A stage's samples, and the batches that are cut from them inside the jitted step."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray

from cil_jax.core.sharing import shared
from cil_jax.core.types import PyTree
from cil_jax.data.augment import Images, Transform, rotate
from cil_jax.data.dataset import HostImages
from cil_jax.devices.mesh import replicate, shard_batch

PADDING = -1
# Folding in a small number would repeat one of the keys that the transform splits off.
_LOSS_STREAM = 2**16


@dataclass(frozen=True)
class Samples:
    """Labelled images on the host. They are padded to a fixed capacity, so that stages share their compiled steps.

    Attributes:
        images: The real samples', without padding.
        labels: Output columns. `PADDING` after the last real sample.
        rows: Row numbers in the data set, by which a replay memory names its images.
        count: How many samples are real.
    """

    images: HostImages
    labels: Int[np.ndarray, "capacity"]
    rows: Int[np.ndarray, "capacity"]
    count: np.int32

    @classmethod
    @shared
    def gather(cls, images: HostImages, rows: np.ndarray, labels: np.ndarray, capacity: int = 0) -> "Samples":
        """The samples `images[rows]`."""
        padding = (0, max(capacity - len(rows), 0))
        labels, numbers = (np.pad(a.astype(np.int32), padding, constant_values=PADDING) for a in (labels, rows))
        return cls(images[rows], labels, numbers, np.int32(len(rows)))

    @shared
    def select(self, positions: Int[np.ndarray, "n"]) -> "Samples":
        """Some of the samples, without padding."""
        return Samples(self.images[positions], self.labels[positions], self.rows[positions], np.int32(len(positions)))

    def batches(self, batch_size: int) -> int:
        """How many batches cover the real samples."""
        return math.ceil(int(self.count) / batch_size)


class Batch(NamedTuple):
    """One step's images, or their features if the encoder is frozen.

    Attributes:
        number: Counted from the start of the epoch.
        key: For whatever the loss draws.
    """

    images: Images
    labels: Int[Array, "n"]
    number: Int[Array, ""]
    key: PyTree = None


@struct.dataclass
class ImageFeed:
    """Transformed batches of real samples, from arrays on every device.

    An epoch's last batch is filled from its first, so padding never reaches a network or its BatchNorm statistics.

    Attributes:
        images: Every sample's pixels or features, padded with zeros. If `streamed`, those of one batch.
        transform: None passes features on as they are.
        shuffle: Visit the samples in a new order each epoch.
        turns: Right angles by which to rotate every image, after the transform.
        order: One of `cil_jax.data.orders`, in place of the shuffle.
    """

    images: PyTree
    labels: PyTree
    count: PyTree
    transform: Transform | None = struct.field(pytree_node=False)
    batch_size: int = struct.field(pytree_node=False)
    shuffle: bool = struct.field(pytree_node=False, default=True)
    turns: PyTree = None
    order: PyTree = None
    streamed: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def of(cls, arrays: np.ndarray, samples: Samples, *options: Any) -> "ImageFeed":
        """Copy the samples' pixels or features to the devices. `options` are the fields from `transform` on."""
        padded = np.pad(arrays, [(0, len(samples.labels) - len(arrays))] + [(0, 0)] * (arrays.ndim - 1))
        return replicate(cls(padded, samples.labels, samples.count, *options))

    @property
    def in_order(self) -> bool:
        """Whether every epoch visits the samples as they are stored."""
        return not self.shuffle and not self.order

    def plan(self, key: PRNGKeyArray) -> Int[Array, "capacity"]:
        """An epoch's order, with the padding last."""
        if self.order:
            return self.order(key)
        positions = jnp.arange(len(self.labels))
        if not self.shuffle:
            return positions
        order = jax.random.permutation(key, positions)
        return order[jnp.argsort(order >= self.count, stable=True)]

    def chosen(self, plan: PyTree, places: PyTree) -> PyTree:
        """The samples at these places of an epoch. It takes NumPy or JAX arrays."""
        return plan[places if self.order else places % self.count]

    def batch(self, plan: Int[Array, "capacity"], key: PRNGKeyArray, index: Int[Array, ""]) -> Batch:
        """The epoch's batch number `index`, split over the devices."""
        chosen = shard_batch(self.chosen(plan, index * self.batch_size + jnp.arange(self.batch_size)))
        images = shard_batch(self.images) if self.streamed else self.images[chosen]
        if self.transform:
            images = self.transform(key, images)
        if self.turns is not None:
            images = rotate(images, jnp.asarray(self.turns))
        return Batch(shard_batch(images), self.labels[chosen], index, jax.random.fold_in(key, _LOSS_STREAM))
