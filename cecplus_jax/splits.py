"""Which training images each session gets: the standard split files, or a seeded draw."""

from pathlib import Path

import numpy as np
from jaxtyping import Int

from cil_jax.data import files
from cil_jax.errors import InputError

Rows = Int[np.ndarray, "n"]

URL = "https://raw.githubusercontent.com/icoz69/CEC-CVPR2021/3a5d335f19349aa2e5fa75c88aa2c701b6e5513d/data/index_list"
SHA256 = {
    "cifar100": (
        "5f402fb2c5260a05bb02ea000f9b9e32f23e305281969afa6ea47a9a22b69cf7",
        "654db7b72e383a1aac94a4e570ea26c9f3cb8b7bf95a7aff2a9e1626f4e0b330",
        "a466c0f920549096435c9b298e9f52f2b4a676db34f2c54de04f4147759a2eea",
        "c2d0f0a6db516358055d448b1dd8033a778ae7ba30de78adbd8ea2e1b94282b0",
        "2907fe7d341f9f4da0c2cdf59bcf33a50619f41e9ebd3232fe2c6c11bc30bfa4",
        "87f70d04e01acb3ba0bbce24f84bf78ee905721d3609e53c5f11bf92d3237197",
        "70131153942c3a30418843097a482d0e24dedbaa394876b101db205a5099a595",
        "8bcefabac5ff2d3086e3cc097b306713661f07aa670ef3935570226293e1c2f1",
        "242fd41330db6081d11216a8324f92aebd64545b2171bd567a162a7521a62ed7",
    ),
}
_ADVICE = "standard split files need the official file order and sizes; data.draw makes other splits"


def draw(labels: Int[np.ndarray, "rows"], sessions: list[range], shots: int, seed: int) -> list[Rows]:
    """Every image of the base classes, then `shots` random images of each later class."""
    generator = np.random.default_rng(seed)
    rows = [np.flatnonzero(np.isin(labels, sessions[0]))]
    for classes in sessions[1:]:
        members = [np.flatnonzero(labels == label) for label in classes]
        if shots > (fewest := min(map(len, members))):
            raise InputError(f"data.shots is {shots}, but a class has only {fewest} training images")
        rows.append(np.concatenate([generator.permutation(candidates)[:shots] for candidates in members]))
    return rows


def read(
    name: str, folder: str | None, labels: Int[np.ndarray, "rows"], sessions: list[range], shots: int
) -> list[Rows]:
    """The rows of `session_1.txt` (the base session) and on, checked against their labels."""
    if folder is not None:
        root = Path(folder).expanduser()
        root = root / name if (root / name).is_dir() else root
        paths = [root / f"session_{number + 1}.txt" for number in range(len(sessions))]
    elif name in SHA256:
        paths = [_download(name, number + 1, checksum) for number, checksum in enumerate(SHA256[name])]
    else:
        raise InputError(f"{name} has no standard split files; set data.draw or data.splits")
    rows = [
        _read_session(path, labels, classes, shots if classes.start else None)
        for path, classes in zip(paths, sessions, strict=False)
    ]
    if len(rows) < len(sessions):
        raise InputError(f"the config makes {len(sessions)} sessions and the split has {len(rows)}; {_ADVICE}")
    return rows


def _download(name: str, number: int, checksum: str) -> Path:
    file = f"{name}/session_{number}.txt"
    return files.download(f"{URL}/{file}", checksum, f"fscil/{file}", "data.splits")


def _read_session(path: Path, labels: Int[np.ndarray, "rows"], classes: range, shots: int | None) -> Rows:
    rows: dict[int, int] = {}
    for number, line in enumerate(files.read_text(path).splitlines(), 1):
        if not (text := line.strip()):
            continue
        if not text.isdecimal() or len(text) > 18 or (row := int(text)) >= len(labels):
            raise InputError(f"{path}, line {number}: {text[:40]!r} is not a row number below {len(labels)}")
        if row in rows:
            raise InputError(f"{path}, line {number}: row {row} is also on line {rows[row]}")
        if int(labels[row]) not in classes:
            raise InputError(
                f"{path}, line {number}: row {row} has label {labels[row]}, but this session has labels"
                f" {classes[0]} to {classes[-1]}; {_ADVICE}"
            )
        rows[row] = number
    found = np.bincount(labels[list(rows)], minlength=classes.stop)
    for label in classes:
        if found[label] != (expected := shots or np.count_nonzero(labels == label)):
            raise InputError(f"{path} has {found[label]} rows with label {label}, not {expected}; {_ADVICE}")
    return np.array(list(rows))
