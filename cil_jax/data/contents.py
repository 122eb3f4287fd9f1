"""What a data set's files hold, beyond their names: whether two copies are the same, and whether its test set leaks."""

import hashlib
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from cil_jax.core.errors import InputError
from cil_jax.data import folders
from cil_jax.data.dataset import Dataset, Encoded, HostImages, Split

_SAMPLED_FILES, _SAMPLED_BYTES = 2048, 4096
# Collected sets have a few duplicates by accident. More than both of these is a mistake in the split.
_MOST_STRAYS, _MOST_STRAY_SHARE = 2, 0.05


def sampled(dataset: Dataset) -> Dataset:
    """The set, with every file's size and a sample of the bytes in its digests."""
    train, test = (replace(split, images=_sampled(_files(split))) for split in (dataset.train, dataset.test))
    return replace(dataset, train=train, test=test)


def without_training_images(dataset: Dataset) -> Dataset:
    """The set less any test image that is also a training image, under whatever name or class."""
    train, test = dataset.train.images, dataset.test.images
    train_sizes, test_sizes = _sizes(train), _sizes(test)
    originals = {_hash(train, row): row for row in np.flatnonzero(np.isin(train_sizes, test_sizes)).tolist()}
    suspects = {row: _hash(test, row) for row in np.flatnonzero(np.isin(test_sizes, train_sizes)).tolist()}
    strays = [row for row, digest in suspects.items() if digest in originals]
    if not strays:
        return dataset

    example = f"{_name(test, strays[0], 'x_test')} is {_name(train, originals[suspects[strays[0]]], 'x_train')}"
    finding = f"{len(strays):,} of the {len(test):,} test images are also training images ({example})"
    kept = np.delete(np.arange(len(test)), strays)
    labels = dataset.test.labels[kept]
    empties_a_class = len(np.unique(labels)) < len(dataset.class_names)
    if empties_a_class or len(strays) > max(_MOST_STRAYS, _MOST_STRAY_SHARE * len(test)):
        raise InputError(f"{finding}; keep each image in only one of the two sets")
    print(f"{finding}. They are left out of the test set", file=sys.stderr)
    return replace(dataset, test=Split(test[kept], labels))


def _sampled(images: Encoded) -> Encoded:
    sizes = _sizes(images)
    digest = hashlib.sha256(images.digest + sizes.astype("<i8").tobytes())
    for row in np.linspace(0, len(images) - 1, min(len(images), _SAMPLED_FILES)).astype(int):
        # From the middle, since headers are alike in all files.
        start = max(int(sizes[row]) - _SAMPLED_BYTES, 0) // 2
        digest.update(_bytes_at(images, row, start))
    return replace(images, digest=digest.digest())


def _bytes_at(images: Encoded, row: int, start: int) -> bytes:
    if isinstance(source := images.fetch(images.keys[row]), bytes):
        return source[start : start + _SAMPLED_BYTES]
    assert isinstance(source, Path)
    try:
        with source.open("rb") as file:
            file.seek(start)
            return file.read(_SAMPLED_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from error


def _sizes(images: HostImages) -> np.ndarray:
    if isinstance(images, np.ndarray):
        return np.full(len(images), images[0].nbytes)
    if images.sizes is not None:
        return images.sizes
    try:
        return np.fromiter(map(os.path.getsize, images.keys), np.int64, len(images))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error


def _name(images: HostImages, row: int, array_name: str) -> str:
    return f"{array_name}[{row}]" if isinstance(images, np.ndarray) else images.keys[row]


def _hash(images: HostImages, row: int) -> bytes:
    if isinstance(images, np.ndarray):
        return hashlib.sha256(images[row].data).digest()
    return folders.content_hash("", Path(images.keys[row]))


def _files(split: Split) -> Encoded:
    assert isinstance(split.images, Encoded)
    return split.images
