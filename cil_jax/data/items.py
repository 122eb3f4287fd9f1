"""The images that a user gives: files, folders, bytes, arrays and PIL images."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image

from cil_jax.core.errors import InputError
from cil_jax.data import arrays, folders, pictures
from cil_jax.data.dataset import Encoded

type OneImage = str | os.PathLike[str] | bytes | np.ndarray | Image.Image
type Images = OneImage | Iterable[OneImage]

_CHANNELS = (1, 3, 4)


class Item(NamedTuple):
    """One image.

    Attributes:
        name: Its path or, for one in memory, its place in the call.
    """

    name: str
    source: pictures.Source

    @classmethod
    def of_file(cls, path: Path) -> "Item":
        """The image in a file."""
        return cls(str(path), path)

    @property
    def lasting_name(self) -> str:
        """The name, as it holds from any folder."""
        return os.path.abspath(self.source) if isinstance(self.source, Path) else self.name  # noqa: PTH100

    def digest(self, prefix: str = "") -> bytes:
        """A hash of the file's bytes, or of the pixels if there is no file. `prefix` is hashed before them."""
        if isinstance(self.source, Path):
            return folders.content_hash(prefix, self.source)
        content = self.source
        if isinstance(content, Image.Image):
            picture = pictures.decode(content, max(content.size), self.name)
            content = b"%d %d " % picture.size + picture.tobytes()
        return hashlib.sha256(f"{prefix}\0".encode() + content).digest()


class Unreadable(NamedTuple):
    """What stood for an image, and why it is none."""

    name: str
    error: InputError


def expand(images: Images, name: str = "image") -> Iterator[Item | Unreadable]:
    """Each image in turn, with folders searched at every depth. One in memory is called `name[POSITION]`."""
    for position, one in enumerate(_one_by_one(images)):
        if isinstance(one, str | os.PathLike):
            # Unlike `Path.expanduser`, this leaves a file named `~draft.jpg` alone.
            yield from _at_path(Path(os.path.expanduser(one)))  # noqa: PTH111  # Leaves a file `~draft.jpg` alone.
            continue
        own_name = f"{name}[{position}]"
        try:
            yield Item(own_name, _in_memory(one, own_name))
        except InputError as error:
            yield Unreadable(own_name, error)


def encoded(items: Sequence[Item]) -> Encoded:
    """The images in the form that an encoder takes."""
    sources = {item.name: item.source for item in items}
    return Encoded(np.array([item.name for item in items], object), fetch=sources.__getitem__)


def _one_by_one(images: object) -> Iterable[object]:
    if isinstance(images, jax.Array):
        images = np.asarray(images)
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        is_one = images.ndim < 3 or (images.ndim == 3 and (images.shape[-1] in _CHANNELS or len(images) == 3))
        return [images] if is_one else images
    return images if isinstance(images, Iterable) and not isinstance(images, str | bytes | bytearray) else [images]


def _at_path(path: Path) -> list[Item | Unreadable]:
    if not path.is_dir():
        return [Item.of_file(path)]
    found = [Unreadable(str(at), error) if error else Item.of_file(at) for at, error in folders.search(path)]
    return found or [Unreadable(str(path), InputError(f"the folder {path} has no images"))]


def _in_memory(image: object, name: str) -> bytes | Image.Image:
    if isinstance(image, bytes | bytearray):
        return bytes(image)
    if isinstance(image, Image.Image):
        try:
            image.load()  # Here, because several threads may be given the same one.
        except (OSError, ValueError, AssertionError) as error:
            raise InputError(f"cannot read {name}: {error or 'its file was closed before it was loaded'}") from error
        return image
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3):
        kind = f"the shape {pixels.shape}" if pixels.ndim else type(image).__name__
        raise InputError(f"{name} must be a path, bytes, a PIL image or an array [height, width, 3], not {kind}")
    if pixels.dtype == np.uint8 and pixels.shape[2:] == (4,):
        return Image.fromarray(pixels)
    return Image.fromarray(arrays.as_pixels(name, pixels[None])[0])
