"""Lay out the grocery photos as a benchmark of class folders, for `cecplus/grocery`.

    python -m benchmarks.grocery GroceryStoreDataset/dataset DIR

The set lists fruit, then packages, then vegetables. Its 81 classes are shuffled, so that every session has each kind.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

CLASSES = 81


def lay_out(source: Path, target: Path) -> None:
    """Copy `train/` and `test/` to `target/SPLIT/PLACE-CLASS/`."""
    places = np.random.default_rng(0).permutation(CLASSES)
    names: dict[int, str] = {}  # From `train/`, because a class's folder may have another name in `test/`.
    for split in ("train", "test"):
        for line in (source / f"{split}.txt").read_text().splitlines():
            photo, label, _ = line.split(", ")
            name = names.setdefault(int(label), f"{places[int(label)]:02}-{Path(photo).parent.name}")
            (target / split / name).mkdir(parents=True, exist_ok=True)
            shutil.copy(source / photo, target / split / name)


if __name__ == "__main__":
    lay_out(Path(sys.argv[1]), Path(sys.argv[2]))
