"""Choosing a data source from the config."""

from dataclasses import replace
from pathlib import Path

from cil_jax.core import storage
from cil_jax.core.errors import InputError, unknown
from cil_jax.core.options import option, options
from cil_jax.core.sharing import shared
from cil_jax.data import arrays, cifar, contents, cub, folders, glyphs, imagenet, mini_imagenet, tfds
from cil_jax.data.dataset import Dataset

# IIRC's three ImageNet benchmarks read the same images, and differ in their class orders.
IMAGENETS = ("imagenet_lite", "imagenet_subset", "imagenet_full")
NAMES = ("cifar100", "mini_imagenet", "cub200", *IMAGENETS, "folders", "arrays", "glyphs")


def _is_drawn(own: "DataOptions") -> bool:
    return own.name == "glyphs"


@options("data")
class DataOptions:
    """Where the images come from."""

    name: str = option("cifar100", f"`{'`, `'.join(NAMES)}`, or any prepared TFDS set")
    source: str = option(
        "archive", "For the published sets: their official layout, or TFDS", choices=("archive", "tfds")
    )
    dir: str | None = option(
        None, "Where the images are, or the `.npz` file of `arrays`. Unset, CIFAR-100 is downloaded"
    )
    splits: str | None = option(None, "A folder of split files. Unset, they are downloaded")
    train_per_class: int = option(100, "Glyphs to draw of each class", low=1, high=5000, when=_is_drawn)
    test_per_class: int = option(20, "The same, for the test set", low=1, high=5000, when=_is_drawn)

    @property
    def is_own(self) -> bool:
        """Whether these are arrays or a TFDS set for which no benchmark has published a split."""
        return self.name == "arrays" or self.name not in NAMES


def load_dataset(data: DataOptions, as_format_3: bool = False) -> Dataset:
    """Read the set that the options name. `as_format_3` sorts class folders as text, even if they are numbers."""
    if data.name == "glyphs":
        if data.dir is not None or data.source == "tfds":
            raise InputError("this config draws its own glyphs, so data.dir and data.source do not apply to it")
        return _glyphs(data.train_per_class, data.test_per_class)
    return _read(data.name, data.source, data.dir, data.splits, as_format_3)


_glyphs = shared(glyphs.generate)


@shared
def _read(name: str, source: str, place: str | None, splits: str | None, as_format_3: bool) -> Dataset:
    if name == "arrays":
        return contents.without_training_images(arrays.read(place))
    listed = _list(name, source, place, splits, as_format_3)
    if name == "cifar100":  # Its pixels are in memory, and all of them are hashed.
        return listed
    checked = contents.without_training_images(listed) if name == "folders" else contents.sampled(listed)
    return replace(checked, as_listed=listed)


def _list(name: str, source: str, place: str | None, splits: str | None, as_format_3: bool) -> Dataset:
    folder = None if place is None else storage.place(place)
    if name not in NAMES:
        return _any_from_tfds(name, source, folder)
    if source == "tfds":
        return _from_tfds(name, folder, splits)
    if place and storage.in_bucket(place):
        raise InputError("only TFDS data sets are read from a bucket; set data.source=tfds, or copy the files to disk")
    if name == "cifar100":
        return cifar.read(folder or cifar.download())
    if folder is None:
        raise InputError(f"set data.dir to where the images are; {name} is not downloaded")
    if name == "mini_imagenet":
        return mini_imagenet.read(folder, splits)
    if name == "folders":
        return folders.read(folder, by_number=not as_format_3)
    return cub.read(folder) if name == "cub200" else imagenet.read(folder)


def _any_from_tfds(name: str, source: str, folder: Path | None) -> Dataset:
    try:
        return tfds.read_any(name, folder)
    except InputError as error:
        if source == "tfds":
            raise
        raise InputError(f"{unknown('data.name', name, NAMES)} (as a TFDS name: {error})") from error


def _from_tfds(name: str, folder: Path | None, splits: str | None) -> Dataset:
    if name == "folders":
        raise InputError("class folders are not a TFDS data set, so data.source does not apply to them")
    if name == "mini_imagenet":
        return mini_imagenet.cut(lambda _: tfds.read_imagenet(folder).train, splits)
    return {"cifar100": tfds.read_cifar, "cub200": tfds.read_cub}.get(name, tfds.read_imagenet)(folder)
