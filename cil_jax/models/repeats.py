"""Which images a model without rows has seen. It has only a hash of each together with its class."""

import sys
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from cil_jax.core.errors import InputError
from cil_jax.data import items, pictures
from cil_jax.data.dataset import HostImages
from cil_jax.data.items import Item
from cil_jax.engine import checkpoints, manifest
from cil_jax.models.model import Model, no_rows
from cil_jax.models.rows import Key

# Trying a class means hashing the file again, so only those that the image is most like are tried.
_CLASSES_TRIED = 16


def labelled_hash(label: str, item: Item) -> int:
    """What the model keeps of an image."""
    return int.from_bytes(item.digest(label)[:8], "little")


def known_hashes(model: Model | None) -> set[int]:
    """Those of all that `learn` has given it."""
    return set(model.kept["hashes"].tolist()) if model and model.kept else set()


def refuse_moved(model: Model, fresh: Sequence[Item], features: np.ndarray | None) -> None:
    """Refuse an image that the model has learned under another class, from which it cannot be taken back."""
    if not (known := known_hashes(model)):
        return
    features = model.embedder(items.encoded(fresh)) if features is None else features
    for item, answer in zip(fresh, model.answer_each(features), strict=True):
        for column in np.argsort(-answer.scores)[:_CLASSES_TRIED]:
            if labelled_hash(label := model.classes[column], item) in known:
                raise no_rows(model.folder, f"move {item.name} out of the class {label!r}")


def learned_by_run(model: Model, given: Mapping[Key, Item]) -> set[Key]:
    """The images that the run, with which the model began, was trained on under the same class."""
    stored, labels = manifest.read(model.folder), {key.label for key in given}
    if "data" not in stored or not labels & set(stored["classes"]) & set(model.classes):
        return set()
    try:
        benchmark, difference = manifest.load_benchmark(model.config, stored)
        if difference:
            raise InputError(f"it was made with {difference}")
    except InputError as error:
        print(f"Cannot tell which images the run has learned, so any of them count twice: {error}", file=sys.stderr)
        return set()

    series, seen = checkpoints.stages(model.folder), set()
    last = max((number for number in series.numbers() if "learned" not in series.notes(number)), default=-1)
    for index in range(last + 1):
        samples = benchmark.stage(index).train
        for position, column in enumerate(samples.labels[: samples.count]):
            if (label := benchmark.class_names[column]) in labels:
                seen.add(labelled_hash(label, _item_at(samples.images, position)))
    if isinstance(benchmark.training_images, np.ndarray):  # The run had no files, so pixels are compared.
        side = max(benchmark.training_images.shape[1:3])
        decoded = ((key, Item(item.name, pictures.decode(item.source, side))) for key, item in given.items())
        return {key for key, item in decoded if labelled_hash(key.label, item) in seen}
    return {key for key, item in given.items() if labelled_hash(key.label, item) in seen}


def _item_at(images: HostImages, position: int) -> Item:
    if isinstance(images, np.ndarray):
        return Item("", Image.fromarray(images[position]))
    return Item("", images.fetch(images.keys[position]))
