"""Reading the images of one call of `learn`, before the model is touched."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cil_jax.core.errors import InputError, UnreadableError
from cil_jax.data import items, streaming
from cil_jax.data.items import Item
from cil_jax.data.labelled import Labelled
from cil_jax.models.rows import Key
from cil_jax.networks.encoder import Encoder


@dataclass(frozen=True)
class Intake:
    """The images that can be read.

    Attributes:
        images: Each once in each of its classes.
        features: By content, if the encoder is frozen.
        copies: How many more were copies of those.
        skipped: Why each of the others cannot be read.
    """

    images: dict[Key, Item]
    features: dict[str, np.ndarray]
    copies: int
    skipped: list[str]

    def conflicts(self, contents: Collection[str]) -> list[list[str]]:
        """For each of these images, its name in each of its classes."""
        names = defaultdict(list)
        for key, item in self.images.items():
            if key.content in contents:
                names[key.content].append(item.name)
        return list(names.values())


def read(given: Labelled, encoder: Encoder, known: Mapping[str, np.ndarray], skip_unreadable: bool) -> Intake:
    """Hash every image, and decode those whose features are not `known`."""
    problems, hashed = list(given.problems), []
    for label, item in given.images:
        try:
            hashed.append((Key(label, content_of(item)), item))
        except InputError as error:
            problems.append(error)

    fresh = {key.content: item for key, item in hashed if key.content not in known}
    encoded = items.encoded(list(fresh.values()))
    outcomes = encoder.embedder({}).each(encoded) if encoder.frozen else streaming.check_each(encoded)
    results = dict(zip(fresh, outcomes, strict=True))

    images: dict[Key, Item] = {}
    features, copies = {}, 0
    for key, item in hashed:
        result = known[key.content] if key.content in known else results[key.content]
        if isinstance(result, InputError):  # Its copies have other names.
            problems.append(InputError(str(result).replace(fresh[key.content].name, item.name)))
            continue
        copies += key in images
        images.setdefault(key, item)
        if result is not None:
            features[key.content] = result
    if problems and not (skip_unreadable and images):
        raise UnreadableError.of(problems, "Nothing is learned" + "; --skip-unreadable learns the rest" * bool(images))
    return Intake(images, features, copies, [str(problem) for problem in problems])


def content_of(item: Item) -> str:
    """The hash by which a model knows an image."""
    return item.digest()[:16].hex()


def labels_by_content(keys: Collection[Key]) -> dict[str, list[str]]:
    """The classes that each image is in."""
    labels = defaultdict(list)
    for key in keys:
        labels[key.content].append(key.label)
    return labels


def names_alike(classes: Sequence[str], new: Collection[str]) -> list[str]:
    """A notice for each group of names that differ only in case, and of which one is `new`."""
    groups = defaultdict(list)
    for name in classes:
        groups[name.casefold()].append(name)
    return [
        f"The classes {' and '.join(map(repr, group))} differ only in case; `cil rename` merges classes"
        for group in groups.values()
        if len(group) > 1 and any(name in new for name in group)
    ]
