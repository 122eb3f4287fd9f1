"""Images with their classes: from class folders, from a table, or by class name in Python."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cil_jax.core.errors import InputError
from cil_jax.data import folders, items, tables
from cil_jax.data.items import Images, Item, Unreadable

type LabelSource = str | os.PathLike[str] | Mapping[str, Images]

_PATH_HEADINGS = ("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "photo")
_CLASS_HEADINGS = ("label", "class", "classname", "category")


@dataclass
class Labelled:
    """What a source holds.

    Attributes:
        images: Each with its class.
        problems: Why each of the others cannot be read.
        parents: What nested folders say of each class.
    """

    images: list[tuple[str, Item]] = field(default_factory=list)
    problems: list[InputError] = field(default_factory=list)
    parents: dict[str, str] = field(default_factory=dict)


def read(source: LabelSource, model: Path | None = None, nested: bool = False) -> Labelled:
    """The images of a folder, a table or a mapping. No image is opened.

    Args:
        model: A folder that is no class.
        nested: Folders inside a class's folder are its children.
    """
    is_folder = not isinstance(source, Mapping) and not Path(source).expanduser().is_file()
    if nested and not is_folder:
        raise InputError("--nested takes the hierarchy from folders, so the images must be given as a folder")
    if isinstance(source, Mapping):
        return _from_mapping(source)
    path = Path(source).expanduser()
    return _from_folders(path, model, nested) if is_folder else _from_table(path)


def _from_folders(folder: Path, model: Path | None, nested: bool) -> Labelled:
    folders.refuse_splits(folder)
    classes, problems = folders.gather(folder, model)
    found = Labelled(problems=problems)
    for name, paths in classes.items():
        for path in paths:
            label = _nested_class(path.relative_to(folder).parent, found.parents) if nested else name
            found.images.append((label, Item.of_file(path)))
    if nested and (twice := classes.keys() & found.parents.keys()):
        raise InputError(f"{folder} has a folder {min(twice)!r} both at the top and inside another; rename one")
    return found


def _nested_class(place: Path, parents: dict[str, str]) -> str:
    """The class of the images in a folder. Its ancestors are added to `parents`."""
    parent, *below = (folders.checked_name(part, f"the folder {str(place)!a}") for part in place.parts)
    for name in below:
        if name != parent and parents.setdefault(name, parent) != parent:
            raise InputError(f"there is a folder {name!r} in both {parents[name]!r} and {parent!r}; rename one")
        parent = name
    return parent


def _from_table(table: Path) -> Labelled:
    if table.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{table} is neither a folder of classes nor a table saved as CSV")
    found, unlabelled = Labelled(), []
    for line, (path, label) in tables.read(table, _PATH_HEADINGS, _CLASS_HEADINGS):
        if not path:
            raise InputError(f"{table}, line {line} has the label {label!r} and no file")
        if not label:
            unlabelled.append(line)
            continue
        file = table.parent / os.path.expanduser(path)  # noqa: PTH111
        if not os.path.lexists(file):  # A table from Windows.
            file = table.parent / path.replace("\\", "/")
        found.images.append((folders.checked_name(label, f"{table}, line {line}"), Item.of_file(file)))
    if not found.images:
        raise InputError(f"{table} has no row with a file and a label")
    if unlabelled:
        print(f"Passing over {len(unlabelled)} row(s) with no label, such as line {unlabelled[0]}", file=sys.stderr)
    return found


def _from_mapping(classes: Mapping[str, Images]) -> Labelled:
    found = Labelled()
    for key, images in classes.items():
        name = folders.checked_name(str(key), f"the class {key!a}")
        if not (own := list(items.expand(images, str(key)))):
            raise InputError(f"the class {name!r} has no images")
        found.images += [(name, one) for one in own if isinstance(one, Item)]
        found.problems += [one.error for one in own if isinstance(one, Unreadable)]
    if not classes:
        raise InputError("no classes were given")
    return found
