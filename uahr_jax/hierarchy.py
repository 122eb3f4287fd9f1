"""The true hierarchy and the order in which its classes arrive. Only the benchmark sees these, never a method."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cil_jax.core.errors import InputError
from cil_jax.core.options import option, options
from cil_jax.data import files, split_files
from cil_jax.data.dataset import Dataset
from cil_jax.data.folders import class_name
from cil_jax.data.sources import IMAGENETS, DataOptions

Order = list[list[str]]

_FIRST_SUPERCLASSES, _PHASE_SIZE, _DEMO_PHASE_SIZE = 12, 5, 13


@options("data")
class OrderOptions:
    """The hierarchy and the class order."""

    order: int = option(0, "A preset order: 0 to 9 on CIFAR-100, 0 to 4 on ImageNet-lite and -full. Elsewhere a seed")
    hierarchy: str | None = option(None, "A hierarchy file in place of the benchmark's. Its class order is drawn")
    phase_size: int | None = option(None, "Classes in each later phase of a drawn order", low=1)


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
        cls, families: Mapping[str, Sequence[str]], loners: Sequence[str] | None, known: Sequence[str], source: str
    ) -> "Hierarchy":
        """Check a hierarchy against the data set's `known` classes. A superclass may be another's child.

        Args:
            loners: The classes without a parent. None stands for all that no family has.
        """
        if loners is None:
            placed = {*families, *(child for family in families.values() for child in family)}
            loners = [name for name in known if name not in placed]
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

    def in_standard_order(self, known: Sequence[str]) -> "Hierarchy":
        """The same forest whatever order it was listed in: families by name, and the parentless as in `known`."""
        families: dict[str, list[str]] = {}
        for parent, child in sorted((parent, child) for child, parent in self.parents.items() if parent is not None):
            families.setdefault(parent, []).append(child)
        return Hierarchy.build(families, None, known, "the hierarchy")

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


def load(
    data: DataOptions, options: OrderOptions, dataset: Dataset, as_written: bool = False
) -> tuple[Hierarchy, Order]:
    """The hierarchy and class order. A hierarchy that comes without orders has one drawn.

    Args:
        as_written: Draw from the file's own order of names, and let it leave classes out.
    """
    own = Path(data.splits or Path(data.dir or "", "hierarchy.json")).expanduser()
    if options.hierarchy is not None:
        path, phase_size = Path(options.hierarchy).expanduser(), options.phase_size or _PHASE_SIZE
    elif data.splits is None and dataset.families:
        hierarchy = Hierarchy.build(dataset.families, None, dataset.class_names, data.name)
        return hierarchy, draw_order(hierarchy, options.order, options.phase_size or _DEMO_PHASE_SIZE)
    elif data.name == "folders" and not own.is_dir():
        path, phase_size = own, options.phase_size or _DEMO_PHASE_SIZE
    elif data.is_own and data.splits is None:
        raise InputError(f"set data.hierarchy to a file that gives the superclasses of the classes in {data.name}")
    else:
        return _load_with_order(data, options.order, dataset, as_written)
    hierarchy = _read_own_hierarchy(path, dataset, as_written)
    return hierarchy, draw_order(hierarchy, options.order, phase_size)


def _load_with_order(data: DataOptions, number: int, dataset: Dataset, as_written: bool) -> tuple[Hierarchy, Order]:
    stem = "imagenet_hierarchy_wnids" if data.name in IMAGENETS else f"{data.name}_hierarchy"
    path = split_files.iirc(data.splits, f"iirc_{stem}.json")
    # A published split follows its file's order, and IIRC's ImageNet leaves two classes out.
    own = data.name == "folders"
    hierarchy = _read_own_hierarchy(path, dataset, as_written) if own else _read_hierarchy(path, dataset)
    order_file = split_files.iirc(data.splits, f"iirc_{data.name}_task_configurations.json")
    return hierarchy, _read_order(order_file, number, hierarchy)


def _read_own_hierarchy(path: Path, dataset: Dataset, as_written: bool) -> Hierarchy:
    hierarchy = _read_hierarchy(path, dataset)
    if missing := [name for name in dataset.class_names if name not in hierarchy.parents]:
        others = f" and {len(missing) - 1} more" * (len(missing) > 1)
        problem = f"{path} leaves out the class {missing[0]!r}{others}"
        if not as_written:
            raise InputError(f"{problem}; list every class under a superclass or in other_sub_classes")
        print(f"{problem}. This workdir was begun that way, and goes on so", file=sys.stderr)
    return hierarchy if as_written else hierarchy.in_standard_order(dataset.class_names)


def _read_hierarchy(path: Path, dataset: Dataset) -> Hierarchy:
    tree = files.read_json(path)
    if "super_classes" not in tree or set(tree) - {"super_classes", "other_sub_classes"}:
        raise InputError(f"{path} must have the keys super_classes and other_sub_classes, not {list(tree)}")
    families = _name_lists(tree.pop("super_classes"), f"{path}, super_classes")
    if not families:
        raise InputError(f"{path} has no superclasses")
    loners = _name_lists(tree, str(path)).get("other_sub_classes")
    return Hierarchy.build(families, loners, dataset.class_names, str(path))


def _read_order(order_file: Path, number: int, hierarchy: Hierarchy) -> Order:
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
    return order


def draw_order(hierarchy: Hierarchy, seed: int, phase_size: int) -> Order:
    """A class order in IIRC's pattern: most superclasses first, and the rest among later classes."""
    generator = np.random.default_rng(seed)
    superclasses = generator.permutation([name for name in hierarchy.parents if name not in hierarchy.leaves]).tolist()
    waiting = generator.permutation(hierarchy.leaves).tolist()
    order = [[name for name in superclasses if hierarchy.parents[name] is None][:_FIRST_SUPERCLASSES]]
    for name in (name for name in superclasses if name not in order[0]):
        waiting.insert(generator.integers(3 * phase_size), name)
    while waiting:
        order.append([name for name in waiting if hierarchy.parents[name] not in waiting][:phase_size])
        waiting = [name for name in waiting if name not in order[-1]]
    return order


def _name_lists(value: Any, source: str) -> dict[str, list[str]]:
    if not isinstance(value, dict):
        raise InputError(f"{source} must map names to lists of classes")
    for key, names in value.items():
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(f"{source}: {key!r} must be a list of class names")
    if repeated := [name for name, count in Counter(map(class_name, value)).items() if count > 1]:
        raise InputError(f"{source} lists {repeated[0]!r} twice")
    return {class_name(key): list(map(class_name, names)) for key, names in value.items()}
