"""Data sets prepared by TensorFlow Datasets, read without TensorFlow."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cil_jax.core import storage
from cil_jax.core.errors import InputError
from cil_jax.data import cifar, cub, imagenet
from cil_jax.data.dataset import Dataset, Encoded, Split
from cil_jax.data.records import Records


def read_cifar(data_dir: Path | None) -> Dataset:
    """`cifar100`, whole and in the official order."""
    with _opened("cifar100", data_dir) as builder:
        train, test = (_read_pixels(builder, split) for split in ("train", "test"))
        return Dataset(cifar.DESCRIPTION, tuple(builder.info.features["label"].names), train, test)


def read_cub(data_dir: Path | None) -> Dataset:
    """`caltech_birds2011`, with its images left in their records."""
    with _opened("caltech_birds2011", data_dir) as builder:
        names: dict[int, str] = {}
        train, test = (_index(builder, split, "image/filename", names) for split in ("train", "test"))
        return Dataset(cub.DESCRIPTION, tuple(names[label] for label in range(len(names))), train, test)


def read_imagenet(data_dir: Path | None) -> Dataset:
    """`imagenet2012`, with its images left in their records."""
    with _opened("imagenet2012", data_dir) as builder:
        train, test = (_index(builder, split, "file_name", {}) for split in ("train", "validation"))
        return Dataset(imagenet.DESCRIPTION, tuple(builder.info.features["label"].names), train, test)


def read_any(name: str, data_dir: Path | None) -> Dataset:
    """Any set with the features `image` and `label`, in the order of its records. `name` may end in `/CONFIG`."""
    with _opened(name, data_dir) as builder:
        import tensorflow_datasets as tfds

        features, splits = dict(builder.info.features.items()), builder.info.splits
        has_image = isinstance(features.get("image"), tfds.features.Image)
        if not has_image or not isinstance(features.get("label"), tfds.features.ClassLabel):
            raise InputError(f"the TFDS set {name} needs the features image and label, and has {', '.join(features)}")
        if "train" not in splits:
            raise InputError(f"the TFDS set {name} has no split named train, only {', '.join(splits)}")
        # Some sets hold back their test labels, and give -1 in their place.
        candidates = (_index(builder, split, None, {}) for split in ("test", "validation") if split in splits)
        test = next((split for split in candidates if split.labels.min() >= 0), None)
        if test is None:
            raise InputError(f"the TFDS set {name} has no labelled split named test or validation")
        names = tuple(features["label"].names)
        return Dataset(f"The TFDS data set {name}", names, _index(builder, "train", None, {}), test)


@contextmanager
def _opened(name: str, data_dir: Path | None) -> Iterator[Any]:
    """The newest prepared version of `name`, which must be in the ArrayRecord format."""
    root = data_dir or storage.place(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))
    versions = [info.parent for info in root.glob(f"{name}/[0-9]*.*.*/dataset_info.json")]
    build = f"tfds build {name} --file_format=array_record --data_dir={root}"
    if not versions:
        raise InputError(f"no prepared TFDS data set {name} in {root}; prepare it with `{build}`")

    import tensorflow_datasets as tfds

    folder = max(versions, key=lambda version: tfds.core.Version(version.name))
    try:
        # Opened by folder: looking a builder up by name asks a cloud bucket for its metadata.
        yield tfds.builder_from_directory(folder)
    except InputError:
        raise
    except Exception as error:  # ArrayRecord, protobuf and Pillow each raise their own kinds.
        raise InputError(f"cannot read {folder}; it must be whole and made by `{build}`. Cause: {error}") from error


def _read_pixels(builder: Any, split: str) -> Split:
    source = builder.as_data_source(split)
    size = builder.info.splits[split].num_examples
    # TFDS stores records shuffled. `id` gives back the file order.
    examples = sorted(source.__getitems__(range(size)), key=lambda example: example["id"])
    images = np.stack([example["image"] for example in examples])
    return Split(images, np.array([example["label"] for example in examples], np.int32))


def _index(builder: Any, split: str, name_key: str | None, folders: dict[int, str]) -> Split:
    """In the order of the official folders, which labels and names give back. It fills `folders`."""
    records = Records(builder.info, split)
    index, entries = records.index(name_key), []
    for record, (label, path) in enumerate(zip(index.labels.tolist(), index.names.tolist(), strict=True)):
        folder, name = posixpath.split(path.decode() if name_key else f"{record:012}")
        folders[label] = posixpath.basename(folder)
        entries.append((label, name, record))
    labels, names, numbers = zip(*sorted(entries), strict=True)
    named, keys = Split.of_files(names, labels, sorted(set(labels))), np.array(numbers)
    assert isinstance(named.images, Encoded)
    images = replace(named.images, keys=keys, fetch=records.image, sizes=index.sizes[keys])
    return replace(named, labels=np.array(labels, np.int32), images=images)
