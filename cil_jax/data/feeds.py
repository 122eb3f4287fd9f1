"""Images kept on the device, and the batches that are cut from them inside the jitted step."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray, UInt8

from cil_jax.data.augment import Images, Transform, rotate
from cil_jax.training.mesh import replicate, shard_batch

PADDING = -1


@struct.dataclass
class Samples:
    """Images on every device, padded to a fixed capacity so that stages share their compiled steps.

    Attributes:
        labels: Output columns. `PADDING` after the last real sample.
        rows: Row numbers in the data set, by which a replay memory names its images.
        count: How many samples are real.
    """

    images: UInt8[Array, "capacity height width 3"]
    labels: Int[Array, "capacity"]
    rows: Int[Array, "capacity"]
    count: Int[Array, ""] | np.int32

    @classmethod
    def gather(cls, images: np.ndarray, rows: np.ndarray, labels: np.ndarray, capacity: int = 0) -> "Samples":
        """Copy `images[rows]` to the devices. Padding is black."""
        padding = (0, max(capacity - len(rows), 0))
        labels, numbers = (np.pad(a.astype(np.int32), padding, constant_values=PADDING) for a in (labels, rows))
        pixels = np.pad(images[rows], (padding, (0, 0), (0, 0), (0, 0)))
        arrays: Any = (pixels, labels, numbers, np.int32(len(rows)))
        return replicate(cls(*arrays))

    def batches(self, batch_size: int) -> int:
        """How many batches cover the real samples."""
        return math.ceil(int(self.count) / batch_size)


class Batch(NamedTuple):
    """One step's images. `number` counts batches from the start of the epoch."""

    images: Images
    labels: Int[Array, "n"]
    number: Int[Array, ""]


@struct.dataclass
class ImageFeed:
    """Transformed batches of real samples.

    An epoch's last batch is filled from its first, so padding never reaches a network or its BatchNorm statistics.

    Attributes:
        shuffle: Visit the samples in a new order each epoch.
        turns: Right angles by which to rotate every image, after the transform.
    """

    samples: Samples
    transform: Transform = struct.field(pytree_node=False)
    batch_size: int = struct.field(pytree_node=False)
    shuffle: bool = struct.field(pytree_node=False, default=True)
    turns: Int[Array, ""] | np.int32 | None = None

    def plan(self, key: PRNGKeyArray) -> Int[Array, "capacity"]:
        """An epoch's order, with the padding last."""
        positions = jnp.arange(len(self.samples.labels))
        if not self.shuffle:
            return positions
        order = jax.random.permutation(key, positions)
        return order[jnp.argsort(order >= self.samples.count, stable=True)]

    def batch(self, plan: Int[Array, "capacity"], key: PRNGKeyArray, index: Int[Array, ""]) -> Batch:
        """The epoch's batch number `index`, split over the devices."""
        chosen = shard_batch(plan[(index * self.batch_size + jnp.arange(self.batch_size)) % self.samples.count])
        images = self.transform(key, self.samples.images[chosen])
        if self.turns is not None:
            images = rotate(images, jnp.asarray(self.turns))
        return Batch(shard_batch(images), self.samples.labels[chosen], index)
