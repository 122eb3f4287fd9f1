"""Lay out the grocery photos as a benchmark of class folders, for `cecplus/grocery`.

    python -m benchmarks.grocery GroceryStoreDataset/dataset DIR

The set lists fruit, then packages, then vegetables. Its 81 classes are shuffled, so that every session has each kind.
"""

import shutil
import sys
from pathlib import Path

import numpy as np


def lay_out(source: Path, target: Path) -> None:
    """Copy `train/` and `test/` to `target/SPLIT/PLACE-CLASS/`."""
    classes = sorted({photo.parent.relative_to(source / "train") for photo in (source / "train").rglob("*.jpg")})
    for place, number in enumerate(np.random.default_rng(0).permutation(len(classes))):
        for split in ("train", "test"):
            shutil.copytree(source / split / classes[number], target / split / f"{place:02}-{classes[number].name}")


if __name__ == "__main__":
    lay_out(Path(sys.argv[1]), Path(sys.argv[2]))
