"""A hierarchy that a user states for a model."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from cil_jax.core.errors import InputError
from cil_jax.data import files, folders, tables

type ParentSource = str | os.PathLike[str] | Mapping[str, str | None]
type Stated = dict[str, str | None]
"""Some classes' parents. None says that a class has no parent."""

_CLASS_HEADINGS = ("class", "child", "label", "classname", "subclass")
_PARENT_HEADINGS = ("parent", "superclass", "parentclass")


def read(source: ParentSource) -> Stated:
    """The parents in a mapping, a JSON file or a table."""
    if isinstance(source, Mapping):
        return _checked(source.items(), "the hierarchy")
    if (path := Path(source).expanduser()).suffix.lower() == ".json":
        return _checked(_json_pairs(path), str(path))
    rows = tables.read(path, _CLASS_HEADINGS, _PARENT_HEADINGS)
    return _checked(((child, parent or None) for _, (child, parent) in rows), str(path))


def ancestors(parents: Mapping[str, str | None], name: str) -> list[str]:
    """A class's parent, that class's parent, and so on.

    Raises:
        InputError: If they lead in a circle.
    """
    found = [name]
    while (parent := parents.get(found[-1])) is not None:
        if parent in found:
            raise InputError(f"the hierarchy would have a cycle: {' in '.join(map(repr, [*found, parent]))}")
        found.append(parent)
    return found[1:]


def _json_pairs(path: Path) -> Iterable[tuple[object, object]]:
    """A class maps to its parent or to a list of its children. A benchmark's file has the lists one level down."""
    tree = files.read_json(path)
    if isinstance(families := tree.get("super_classes"), dict):
        if strays := tree.keys() - {"super_classes", "other_sub_classes"}:
            raise InputError(f"{path} has the key {min(strays)!r} beside super_classes")
        entries = [*families.items(), (None, tree.get("other_sub_classes", []))]
        if not all(isinstance(children, list) for _, children in entries):
            raise InputError(f"{path} must give each superclass, and other_sub_classes, a list of classes")
    else:
        entries = list(tree.items())
    for name, value in entries:
        yield from [(child, name) for child in value] if isinstance(value, list) else [(name, value)]


def _checked(pairs: Iterable[tuple[object, object]], source: str) -> Stated:
    def name_of(value: object) -> str:
        if not isinstance(value, str):
            raise InputError(f"{source} has {value!r} where a class's name belongs")
        return folders.checked_name(value, f"a class in {source}")

    stated: Stated = {}
    for given_child, given_parent in pairs:
        child, parent = name_of(given_child), None if given_parent is None else name_of(given_parent)
        if stated.setdefault(child, parent) != parent:
            raise InputError(f"{source} puts {child!r} under both {stated[child]!r} and {parent!r}")
    if not stated:
        raise InputError(f"{source} states no class's parent")
    return stated
