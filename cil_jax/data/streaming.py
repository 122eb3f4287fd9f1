"""Image files, decoded and cropped through Grain into the same step as images that stay on the device."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt8

from cil_jax.core.errors import InputError
from cil_jax.data.augment import Transform
from cil_jax.data.dataset import HostImages, picture
from cil_jax.data.feeds import ImageFeed, Samples
from cil_jax.devices import cpu, mesh

_BATCHES_AHEAD = 3


@dataclass(frozen=True)
class FileStream:
    """Fills a feed with one batch of pixels at a time. Only a few batches are in memory, however large the set.

    A box depends on the epoch's key and the sample's place in the epoch, not on the host or thread that cuts it.
    """

    feed: ImageFeed
    images: Any
    transform: Transform

    @classmethod
    def of(cls, samples: Samples, transform: Transform, *options: Any) -> "FileStream":
        """`options` are the feed's fields after `transform`."""
        feed = ImageFeed(None, samples.labels, samples.count, transform.after_cut, *options)
        return cls(replace(feed, streamed=True), samples.images, transform)

    @property
    def digest(self) -> bytes:
        """Stands for the pixels in a job's fingerprint."""
        return self.images.digest + repr(self.transform).encode()

    @property
    def pixels(self) -> UInt8[np.ndarray, "batch size size 3"]:
        """A black batch."""
        return np.zeros((self.feed.batch_size, *[self.transform.size] * 2, 3), np.uint8)

    def blank(self) -> ImageFeed:
        """The feed with a black batch, which has a real one's shape."""
        return replace(self.feed, images=self.pixels)

    def holding(self, feed: ImageFeed, pixels: Array | jax.ShapeDtypeStruct) -> ImageFeed:
        """The feed with these in place of its batch."""
        return replace(feed, images=pixels)

    def read(
        self, plan: Int[Array, "capacity"], key: PRNGKeyArray, steps: range, rows: Int[np.ndarray, "n"]
    ) -> Generator[UInt8[np.ndarray, "n size size 3"], None, None]:
        """Some rows of the batch, for each of these steps in turn."""
        size, order, seed = self.feed.batch_size, np.asarray(plan), np.asarray(jax.random.key_data(key)).tolist()

        def cut(number: int) -> np.ndarray:
            place = steps[number // len(rows)] * size + int(rows[number % len(rows)])
            found = picture(self.images, self.feed.chosen(order, place), self.transform.detail)
            return self.transform.cut(found, [*seed, place])

        return _batches(cut, len(steps) * len(rows), len(rows))

    def fill(
        self, feed: ImageFeed, plan: Int[Array, "capacity"], key: PRNGKeyArray, steps: range
    ) -> Generator[ImageFeed, None, None]:
        """`feed` with the batch of each of these steps in turn. A host reads only what its own devices take."""
        with closing(self.read(plan, key, steps, mesh.local_rows(self.feed.batch_size))) as batches:
            for pixels in batches:
                yield self.holding(feed, jax.make_array_from_process_local_data(mesh.batch_sharding(), pixels))


def cut_all(images: HostImages, transform: Transform) -> UInt8[np.ndarray, "n size size 3"]:
    """Every image's centre crop, in one array."""
    pixels = np.empty((len(images), transform.size, transform.size, 3), np.uint8)
    with closing(
        _batches(lambda at: transform.plain.cut(picture(images, at, transform.detail)), len(images), 1)
    ) as cut:
        for position, one in enumerate(cut):
            pixels[position] = one
    return pixels


def check_each(images: HostImages) -> list[InputError | None]:
    """Decode every image and keep none. For each, why it cannot be read."""

    def check(position: int) -> InputError | None:
        try:
            picture(images, position, 1)
        except InputError as error:
            return InputError(str(error))  # Without its traceback, which holds the pixels read so far.
        return None

    with ThreadPoolExecutor(cpu.cores()) as pool:
        return list(pool.map(check, range(len(images))))


def _batches(read: Callable[[int], np.ndarray], count: int, size: int) -> Generator[np.ndarray, None, None]:
    import grain

    threads = cpu.cores()  # Pillow lets go of the interpreter's lock while it decodes and resizes.
    options = grain.ReadOptions(threads, max(_BATCHES_AHEAD * size, 2 * threads))
    with closing(iter(grain.MapDataset.range(count).map(read).to_iter_dataset(options).batch(size))) as batches:
        yield from batches
