"""The official CUB-200-2011 folder."""

from pathlib import Path

from cil_jax.core.errors import InputError
from cil_jax.data import files
from cil_jax.data.dataset import Dataset, Split

DESCRIPTION = "Caltech-UCSD Birds-200-2011 (Wah, Branson, Welinder, Perona and Belongie, 2011)"


def read(location: Path) -> Dataset:
    """Read `CUB_200_2011`, or the folder that holds it. A label is the class's id less 1."""
    root = files.locate(location, ("CUB_200_2011", "."), "images.txt", "CUB-200")
    paths, training = _by_id(root / "images.txt"), _by_id(root / "train_test_split.txt")
    if paths.keys() != training.keys():
        raise InputError(f"images.txt and train_test_split.txt in {root} do not list the same images")
    folders = sorted({Path(path).parent.name for path in paths.values()})
    splits = []
    for flag in ("1", "0"):
        chosen = [root / "images" / path for number, path in paths.items() if training[number] == flag]
        splits.append(Split.of_files(files.require_all(chosen), [path.parent.name for path in chosen], folders))
    return Dataset(DESCRIPTION, tuple(folders), splits[0], splits[1])


def _by_id(path: Path) -> dict[str, str]:
    table = {}
    for number, line in files.read_lines(path):
        if len(words := line.split(maxsplit=1)) != 2:
            raise InputError(f"{path}, line {number}: expected an image's id and a value")
        table[words[0]] = words[1]
    return table
