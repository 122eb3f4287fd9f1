"""All that a model has been told: a row for each image, and any parents that were stated. The rest is derived."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cil_jax.data.parent_files import Stated, ancestors


class Key(NamedTuple):
    """An image in a class. `content` is the hash of its file."""

    label: str
    content: str


@dataclass(frozen=True, eq=False)
class Rows:
    """Every change gives a new one.

    Attributes:
        names: Where each row's image was found.
        features: By content. They may include those of images that have no row.
        stated: May name classes that have no images yet.
        arrivals: The stage in which each class got its first image.
    """

    names: dict[Key, str] = field(default_factory=dict)
    features: dict[str, Float[np.ndarray, "d"]] = field(default_factory=dict)
    stated: Stated = field(default_factory=dict)
    arrivals: dict[str, int] = field(default_factory=dict)

    @cached_property
    def keys(self) -> list[Key]:
        """In an order that does not depend on how the rows came."""
        return sorted(self.names)

    @cached_property
    def counts(self) -> Counter[str]:
        """The images of each class."""
        return Counter(key.label for key in self.keys)

    @cached_property
    def contents(self) -> set[str]:
        """The hashes of all the images."""
        return {key.content for key in self.names}

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Those that have images, and their stated ancestors, by name."""
        above = {parent for name in self.counts for parent in ancestors(self.stated, name)}
        return tuple(sorted(above | self.counts.keys()))

    def table(self) -> tuple[Float[np.ndarray, "n d"], Int[np.ndarray, "n"]]:
        """For each of `keys`, its feature and its place among `classes`."""
        columns = {name: column for column, name in enumerate(self.classes)}
        features = np.stack([self.features[key.content] for key in self.keys])
        return features, np.array([columns[key.label] for key in self.keys])

    def added(self, names: Mapping[Key, str], stage: int) -> "Rows":
        """With these rows too. One that is there already keeps its name."""
        arrivals = {key.label: stage for key in names} | self.arrivals
        return replace(self, names={**names, **self.names}, arrivals=arrivals)

    def without(self, keys: Collection[Key]) -> "Rows":
        """Less these rows."""
        names = {key: name for key, name in self.names.items() if key not in keys}
        left = {key.label for key in names}
        return replace(self, names=names, arrivals={name: at for name, at in self.arrivals.items() if name in left})

    def with_stated(self, stated: Stated) -> "Rows":
        """With these statements in place of any earlier ones on the same classes. A cycle is an error."""
        merged = self.stated | stated
        for name in stated:
            ancestors(merged, name)
        return replace(self, stated=merged)

    def without_class(self, name: str) -> "Rows":
        """Less a class. Its stated children go to its stated parent, or else are left to be inferred."""
        stated = {child: parent for child, parent in self.stated.items() if name not in (child, parent)}
        if name in self.stated:
            stated |= {child: self.stated[name] for child, parent in self.stated.items() if parent == name}
        return replace(self.without({key for key in self.names if key.label == name}), stated=stated)

    def renamed(self, old: str, new: str) -> "Rows":
        """With the rows and the children of `old` given to `new`, which may exist."""
        moved = {Key(new, key.content): name for key, name in self.names.items() if key.label == old}
        names = moved | {key: name for key, name in self.names.items() if key.label != old}
        arrivals = {name: stage for name, stage in self.arrivals.items() if name != old}
        if old in self.arrivals:
            arrivals[new] = min(self.arrivals[old], self.arrivals.get(new, self.arrivals[old]))
        return replace(self, names=names, arrivals=arrivals, stated=self._stated_after_merging(old, new))

    def _stated_after_merging(self, old: str, new: str) -> Stated:
        """If one of the two is above the other, the merged class takes its place."""
        stated = dict(self.stated)
        if old in ancestors(self.stated, new):
            del stated[new]
        if old in stated:
            parent = stated.pop(old)
            if new not in ancestors(self.stated, old):
                stated.setdefault(new, parent)
        return {child: new if parent == old else parent for child, parent in stated.items()}
