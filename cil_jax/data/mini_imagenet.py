"""miniImageNet as few-shot class-incremental work splits it: 500 training and 100 test images of each class."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cil_jax.core.errors import InputError
from cil_jax.data import files, imagenet, split_files
from cil_jax.data.dataset import Dataset, Split

DESCRIPTION = "miniImageNet (Vinyals et al., 2016; Ravi and Larochelle, 2017), from ImageNet"

Table = dict[str, str]
"""Each file name's WordNet id."""

_NAME = re.compile(r"(n\d{8})(\d{8})\.jpg")


def read(location: Path, splits: str | None) -> Dataset:
    """Read a `miniimagenet` folder with `images/`, or cut the set from a full ImageNet."""
    if any((location / place / "train").is_dir() for place in imagenet.PLACES) and not (location / "images").is_dir():
        root = files.locate(location, imagenet.PLACES, "train", "ImageNet")
        return cut(lambda wnids: imagenet.read_split(root / "train", wnids), splits)
    root = files.locate(location, ("miniimagenet", "."), "images", "miniImageNet or ImageNet")
    tables = _tables(str(root / "split") if (root / "split").is_dir() else splits)
    wnids = sorted(set(tables[0].values()))
    train, test = (
        Split.of_files(files.require_all([root / "images" / name for name in table]), list(table.values()), wnids)
        for table in tables
    )
    return Dataset(DESCRIPTION, tuple(wnids), train, test)


def cut(full_training_set: Callable[[list[str]], Split], splits: str | None) -> Dataset:
    """Pick miniImageNet's files from ImageNet's, given a function from WordNet ids to at least their images.

    `n0153282900000005.jpg` is the fifth image of n01532829, when its files are sorted by their numbers.
    """
    tables = _tables(splits)
    wnids = sorted(set(tables[0].values()))
    full = full_training_set(wnids)
    members: dict[str, list[tuple[int, int]]] = {}
    for row, name in enumerate(full.names or ()):
        if match := re.fullmatch(r"(n\d{8})_(\d+)\.\w+", name):
            members.setdefault(match[1], []).append((int(match[2]), row))
    ordered = {wnid: [row for _, row in sorted(members.get(wnid, []))] for wnid in wnids}

    def split(table: Table) -> Split:
        rows = np.array([_row(name, ordered[wnid]) for name, wnid in table.items()])
        named = Split.of_files(list(table), list(table.values()), wnids)
        return replace(named, images=full.images[rows])

    return Dataset(DESCRIPTION, tuple(wnids), split(tables[0]), split(tables[1]))


def _row(name: str, rows: Sequence[int]) -> int:
    if not (match := _NAME.fullmatch(name)) or not 1 <= int(match[2]) <= len(rows):
        raise InputError(f"miniImageNet's {name} is not among its class's {len(rows)} images in this ImageNet")
    return rows[int(match[2]) - 1]


def _tables(splits: str | None) -> list[Table]:
    tables: list[Table] = []
    for part in ("train", "test"):
        path = split_files.few_shot(splits, "mini_imagenet", f"{part}.csv")
        table = {}
        for number, line in files.read_lines(path)[1:]:
            cells = [cell.strip() for cell in next(csv.reader([line]))]
            if len(cells) != 2:
                raise InputError(f"{path}, line {number}: expected a file name and a label, with a comma between")
            table[cells[0]] = cells[1]
        tables.append(table)
    if set(tables[0].values()) != set(tables[1].values()):
        raise InputError(f"{path} and train.csv have different classes; this is not the class-incremental split")
    return tables
