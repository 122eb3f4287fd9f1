"""Choosing a data source from the config."""

from dataclasses import replace
from pathlib import Path

from ml_collections import ConfigDict

from cil_jax.core import storage
from cil_jax.core.config import require_choice, require_range
from cil_jax.core.errors import InputError
from cil_jax.core.sharing import shared
from cil_jax.data import cifar, contents, cub, folders, glyphs, imagenet, mini_imagenet, tfds
from cil_jax.data.dataset import Dataset

# IIRC's three ImageNet benchmarks read the same images, and differ in their class orders.
IMAGENETS = ("imagenet_lite", "imagenet_subset", "imagenet_full")
NAMES = ("cifar100", "mini_imagenet", "cub200", *IMAGENETS, "folders", "glyphs")


def load_dataset(config: ConfigDict) -> Dataset:
    """Read the set that `config.data` names."""
    data = config.data
    require_choice(config, "data.name", NAMES)
    require_choice(config, "data.source", ("archive", "tfds"))
    if data.name == "glyphs":
        if data.dir is not None or data.source == "tfds":
            raise InputError("this config draws its own glyphs, so data.dir and data.source do not apply to it")
        require_range(config, "data.train_per_class", "data.test_per_class", low=1, high=5000)
        return _glyphs(data.train_per_class, data.test_per_class)
    return _read(data.name, data.source, data.dir, data.splits)


_glyphs = shared(glyphs.generate)


@shared
def _read(name: str, source: str, place: str | None, splits: str | None) -> Dataset:
    listed = _list(name, source, place, splits)
    if name == "cifar100":  # Its pixels are in memory, and all of them are hashed.
        return listed
    checked = contents.without_training_images(listed) if name == "folders" else contents.sampled(listed)
    return replace(checked, as_listed=listed)


def _list(name: str, source: str, place: str | None, splits: str | None) -> Dataset:
    folder = None if place is None else storage.place(place)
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
    return {"cub200": cub.read, "folders": folders.read}.get(name, imagenet.read)(folder)


def _from_tfds(name: str, folder: Path | None, splits: str | None) -> Dataset:
    if name == "folders":
        raise InputError("class folders are not a TFDS data set, so data.source does not apply to them")
    if name == "mini_imagenet":
        return mini_imagenet.cut(lambda _: tfds.read_imagenet(folder).train, splits)
    return {"cifar100": tfds.read_cifar, "cub200": tfds.read_cub}.get(name, tfds.read_imagenet)(folder)
