"""Data sets prepared by TensorFlow Datasets, read without TensorFlow."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from cil_jax.data.dataset import Dataset, Split
from cil_jax.errors import InputError


def read(name: str, data_dir: Path | None, description: str) -> Dataset:
    """Read the newest prepared version of `name`, which must be in the ArrayRecord format."""
    root = data_dir or Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    versions = [info.parent for info in root.glob(f"{name}/[0-9]*.*.*/dataset_info.json")]
    build = f"tfds build {name} --file_format=array_record --data_dir={root}"
    if not versions:
        raise InputError(f"no prepared TFDS data set {name} in {root}; prepare it with `{build}`")

    import tensorflow_datasets as tfds

    folder = max(versions, key=lambda version: tfds.core.Version(version.name))
    try:
        # Opened by folder: looking a builder up by name asks a cloud bucket for its metadata.
        builder = tfds.builder_from_directory(folder)
        train, test = (_read_split(builder, split) for split in ("train", "test"))
    except Exception as error:  # ArrayRecord, protobuf and Pillow each raise their own kinds.
        raise InputError(f"cannot read {folder}; it must be whole and made by `{build}`. Cause: {error}") from error
    return Dataset(description, tuple(builder.info.features["label"].names), train, test)


def _read_split(builder: Any, split: str) -> Split:
    source = builder.as_data_source(split)
    size = builder.info.splits[split].num_examples
    # TFDS stores records shuffled. `id` gives back the file order.
    examples = sorted(source.__getitems__(range(size)), key=lambda example: example["id"])
    images = np.stack([example["image"] for example in examples])
    return Split(images, np.array([example["label"] for example in examples], np.int32))
