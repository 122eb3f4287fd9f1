"""Which training images each session gets: the standard split files, or a seeded draw."""

from collections import Counter
from pathlib import Path, PureWindowsPath

import numpy as np
from jaxtyping import Int

from cil_jax.core.errors import InputError
from cil_jax.data import files, split_files
from cil_jax.data.dataset import Split

Rows = Int[np.ndarray, "n"]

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


def read(name: str, folder: str | None, train: Split, sessions: list[range], shots: int) -> list[Rows]:
    """The rows of `session_1.txt` (the base session) and on, checked against their labels."""
    # A line is a row number or, where the set has file names, a path of which only the name counts.
    keys = train.names or list(map(str, range(len(train.labels))))
    counts = Counter(keys)
    known = {key: row for row, key in enumerate(keys) if counts[key] == 1}
    paths = (split_files.few_shot(folder, name, f"session_{number + 1}.txt") for number in range(len(sessions)))
    return [
        _read_session(path, known, train, classes, shots if classes.start else None)
        for path, classes in zip(paths, sessions, strict=True)
    ]


def _read_session(path: Path, known: dict[str, int], train: Split, classes: range, shots: int | None) -> Rows:
    rows: dict[int, int] = {}
    labels = train.labels
    for number, text in files.read_lines(path):
        if (row := known.get(PureWindowsPath(text).name if train.names else text.lstrip("0") or "0")) is None:
            expected = "the name of one training image" if train.names else f"a row number below {len(labels)}"
            raise InputError(f"{path}, line {number}: {text[-80:]!r} is not {expected}")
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
        if found[label] != (wanted := shots or np.count_nonzero(labels == label)):
            raise InputError(f"{path} has {found[label]} rows with label {label}, not {wanted}; {_ADVICE}")
    return np.array(list(rows))
