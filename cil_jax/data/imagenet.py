"""ImageNet (ILSVRC 2012) in class folders."""

import os
from pathlib import Path

from cil_jax.core.errors import InputError
from cil_jax.data import files, folders
from cil_jax.data.dataset import Dataset, Split

DESCRIPTION = "ImageNet, ILSVRC 2012 (Russakovsky et al., 2015)"
PLACES = ("ILSVRC/Data/CLS-LOC", ".")


def read(location: Path) -> Dataset:
    """Read `train/WNID/` and `val/WNID/`. The validation images are the test set, as in all work on IIRC."""
    root = files.locate(location, PLACES, "train", "ImageNet")
    wnids = class_folders(root / "train")
    if (found := class_folders(root / "val")) != wnids:
        missing = sorted({*wnids} ^ {*found})[0]
        raise InputError(f"{root} does not have {missing} in both train/ and val/; sort val/ into class folders")
    return Dataset(DESCRIPTION, tuple(wnids), read_split(root / "train", wnids), read_split(root / "val", wnids))


def class_folders(folder: Path) -> list[str]:
    """The WordNet ids that have a folder."""
    if not (names := [path.name for path in folders.entries(folder) if path.is_dir()]):
        raise InputError(f"{folder} has no class folders; unpack it into one folder for each WordNet id")
    return names


def read_split(folder: Path, wnids: list[str]) -> Split:
    """These classes' images, by class and then by file name. No file is opened."""
    paths, classes = [], []
    for wnid in wnids:
        # Text, not `Path`: there are over a million.
        names = sorted(os.listdir(folder / wnid)) if (folder / wnid).is_dir() else []  # noqa: PTH208
        if not (names := [name for name in names if name[0] != "." and name.lower().endswith((".jpeg", ".jpg"))]):
            raise InputError(f"{folder / wnid} has no JPEG images")
        prefix = f"{folder / wnid}{os.sep}"
        paths += [prefix + name for name in names]
        classes += [wnid] * len(names)
    return Split.of_files(paths, classes, wnids)
