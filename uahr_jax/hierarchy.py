"""The true hierarchy and the order in which its classes arrive. Only the benchmark sees these, never a method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cil_jax.data import files
from cil_jax.data.dataset import Dataset
from cil_jax.errors import InputError

Order = list[list[str]]

URL = "https://raw.githubusercontent.com/chandar-lab/IIRC/ae6ffcfc0a42274bcda66e2288e09118604620e4/iirc/metadata"
SHA256 = {
    "iirc_cifar100_hierarchy.json": "366356eceb8819913caa4e1181f2d6878142085672a91dadbb2a1330ce3d5cc7",
    "iirc_cifar100_task_configurations.json": "addd2fa42351a8b34cde258263a813dacb6cae3a794648e651870e14d6845820",
}
_FIRST_SUPERCLASSES, _PHASE_SIZE = 12, 13


@dataclass(frozen=True)
class Hierarchy:
    """A forest whose leaves are classes of the data set.

    Attributes:
        parents: Every class's parent, or None.
        leaves: The data set's classes, in the order of the hierarchy file: children first, then the parentless.
    """

    parents: Mapping[str, str | None]
    leaves: tuple[str, ...]

    @classmethod
    def build(
        cls, families: Mapping[str, Sequence[str]], loners: Sequence[str], known: Sequence[str], source: str
    ) -> "Hierarchy":
        """Check a hierarchy against the data set's `known` classes. A superclass may be another's child."""
        parents: dict[str, str | None] = {}
        names = set(known)
        for parent, children in (*families.items(), (None, loners)):
            if parent is not None and not children:
                raise InputError(f"{source}: superclass {parent!r} has no classes")
            for child in children:
                if child in parents:
                    raise InputError(f"{source} lists {child!r} twice")
                if child not in names and child not in families:
                    raise InputError(f"{source} names {child!r}, which is not a class of the data set")
                parents[child] = parent
        hierarchy = cls(dict.fromkeys(families) | parents, tuple(name for name in parents if name not in families))
        for name in families:
            if name in hierarchy.ancestors(name):
                raise InputError(f"{source} has a cycle: {name!r} is its own ancestor")
        if clashes := [name for name in families if name in names]:
            raise InputError(f"{source}: superclass {clashes[0]!r} is also a class of the data set")
        return hierarchy

    def ancestors(self, name: str) -> list[str]:
        """The class's parent, that class's parent, and so on."""
        found: list[str] = []
        while (parent := self.parents[found[-1] if found else name]) is not None and parent not in found:
            found.append(parent)
        return found

    def check_order(self, order: Order, source: str) -> None:
        """Refuse an order unless each class comes once, in a later phase than its parent."""
        arrival: dict[str, int] = {}
        for phase, names in enumerate(order):
            if not names:
                raise InputError(f"{source}: phase {phase} has no classes")
            for name in names:
                if name not in self.parents:
                    raise InputError(f"{source} names {name!r}, which is not in the hierarchy")
                if name in arrival:
                    raise InputError(f"{source} lists {name!r} twice")
                arrival[name] = phase
        for name, phase in arrival.items():
            if (parent := self.parents[name]) is not None and arrival.get(parent, phase) >= phase:
                raise InputError(f"{source}: {name!r} must come in a later phase than its parent {parent!r}")


def load(name: str, folder: str | None, number: int, dataset: Dataset) -> tuple[Hierarchy, Order]:
    """The hierarchy and class order `number`: from `folder`, else from the data source, else downloaded."""
    if folder is None and dataset.families:
        children = {child for family in dataset.families.values() for child in family}
        loners = [label for label in dataset.class_names if label not in children]
        hierarchy = Hierarchy.build(dataset.families, loners, dataset.class_names, name)
        return hierarchy, draw_order(hierarchy, number)

    hierarchy_file, order_file = (
        Path(folder, file).expanduser()
        if folder
        else files.download(f"{URL}/{file}", SHA256[file], file, "data.splits")
        for file in (f"iirc_{name}_hierarchy.json", f"iirc_{name}_task_configurations.json")
    )
    tree = files.read_json(hierarchy_file)
    if set(tree) != {"super_classes", "other_sub_classes"}:
        raise InputError(f"{hierarchy_file} must have the keys super_classes and other_sub_classes, not {list(tree)}")
    families = _name_lists(tree.pop("super_classes"), f"{hierarchy_file}, super_classes")
    (loners,) = _name_lists(tree, str(hierarchy_file)).values()
    hierarchy = Hierarchy.build(families, loners, dataset.class_names, str(hierarchy_file))

    orders, key = files.read_json(order_file), f"configuration_{number}"
    if key not in orders:
        raise InputError(f"data.order is {number}, but {order_file} has no {key} among its {len(orders)} orders")
    source = f"{order_file}, {key}"
    phases = _name_lists(orders[key], source)
    # By number: an editor that sorts keys puts task_10 before task_2.
    tasks = [f"task_{phase}" for phase in range(max(len(phases), 1))]
    if missing := [task for task in tasks if task not in phases]:
        raise InputError(f"{source} has no {missing[0]}")
    order = [phases[task] for task in tasks]
    hierarchy.check_order(order, source)
    return hierarchy, order


def draw_order(hierarchy: Hierarchy, seed: int) -> Order:
    """A class order for the demo, in IIRC's pattern: most superclasses first, and the rest among later classes."""
    generator = np.random.default_rng(seed)
    superclasses = generator.permutation([name for name in hierarchy.parents if name not in hierarchy.leaves]).tolist()
    waiting = generator.permutation(hierarchy.leaves).tolist()
    for name in superclasses[_FIRST_SUPERCLASSES:]:
        waiting.insert(generator.integers(3 * _PHASE_SIZE), name)
    order = [superclasses[:_FIRST_SUPERCLASSES]]
    while waiting:
        order.append([name for name in waiting if hierarchy.parents[name] not in waiting][:_PHASE_SIZE])
        waiting = [name for name in waiting if name not in order[-1]]
    return order


def _name_lists(value: Any, source: str) -> dict[str, list[str]]:
    if not isinstance(value, dict):
        raise InputError(f"{source} must map names to lists of classes")
    for key, names in value.items():
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(f"{source}: {key!r} must be a list of class names")
    return value
