"""What every data source returns."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int
from PIL import Image

from cil_jax.data import pictures


@dataclass(frozen=True, eq=False)
class Encoded:
    """Images that stay in their files until a batch needs them. Indexing with an array selects some, as for an array.

    Attributes:
        keys: For each image, what `fetch` takes, such as a path. Or else its pixels.
        digest: A hash that stands for the images in fingerprints.
        fetch: From a key to the image's file, bytes or picture.
        features: A frozen encoder's, where they are known already.
        sizes: Each image's length in bytes, where it has no file of its own to ask.
    """

    keys: np.ndarray
    digest: bytes = b""
    fetch: Callable[[Any], pictures.Source] = Path
    features: np.ndarray | None = None
    sizes: np.ndarray | None = None

    @classmethod
    def of_paths(cls, paths: Sequence[Path | str], digest: bytes = b"") -> "Encoded":
        """The images in these files."""
        return cls(np.array([str(path) for path in paths], object), digest)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Int[np.ndarray, "n"]) -> "Encoded":
        digest = hashlib.sha256(self.digest + rows.astype("<i8").tobytes()).digest()
        features, sizes = (None if known is None else known[rows] for known in (self.features, self.sizes))
        return Encoded(self.keys[rows], digest, self.fetch, features, sizes)


HostImages = np.ndarray | Encoded
"""Either uint8 pixels of one size, [n, height, width, 3], or files."""


def picture(images: HostImages, position: int, detail: int) -> Image.Image:
    """One image of either kind. `detail` is that of `pictures.decode`."""
    if isinstance(images, np.ndarray):
        return Image.fromarray(images[position])
    if isinstance(key := images.keys[position], np.ndarray):
        return Image.fromarray(key)
    return pictures.decode(images.fetch(key), detail, key if isinstance(key, str) else f"record {key}")


@dataclass(frozen=True)
class Split:
    """Images and labels on the host, in the official file order that split files index.

    Attributes:
        names: Each image's file name, where split files go by that.
    """

    images: HostImages
    labels: Int[np.ndarray, "n"]
    names: Sequence[str] | None = None

    @classmethod
    def of_files(cls, paths: Sequence[Path | str], classes: Sequence[Any], class_names: Sequence[Any]) -> "Split":
        """Files of a published set, with each one's class. The digest is of their names: `contents` adds the rest."""
        names, columns = [os.path.basename(path) for path in paths], {name: at for at, name in enumerate(class_names)}  # noqa: PTH119
        images = Encoded.of_paths(paths, hashlib.sha256("\0".join(names).encode(errors="replace")).digest())
        return cls(images, np.array([columns[name] for name in classes], np.int32), names)


@dataclass(frozen=True)
class Dataset:
    """A labelled image set.

    Attributes:
        description: One line for reports, with the data's credit.
        class_names: The name of each label.
        families: Superclasses that the source itself defines, with their classes.
        as_listed: The set before its files' contents were looked at, which is how checkpoint format 3 knew it.
    """

    description: str
    class_names: tuple[str, ...]
    train: Split
    test: Split
    families: dict[str, list[str]] | None = None
    as_listed: "Dataset | None" = None

    def fingerprint(self, *selections: np.ndarray) -> str:
        """A hash of the images, their labels and a benchmark's choices among them."""
        digest = self._images_digest.copy()
        for array in (self.train.labels, self.test.labels, *selections):
            digest.update(array.astype("<i8").tobytes())
        return digest.hexdigest()[:32]

    @cached_property
    def _images_digest(self) -> Any:
        digest = hashlib.sha256()
        for part in (self.train.images, self.test.images):
            digest.update(part.digest if isinstance(part, Encoded) else np.ascontiguousarray(part).data)
        return digest
