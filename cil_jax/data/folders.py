"""A user's own images: a folder with a subfolder for each class."""

import hashlib
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from cil_jax.core.errors import InputError, UnreadableError
from cil_jax.data.dataset import Dataset, Encoded, Split
from cil_jax.data.pictures import is_picture

# What archivers, file servers and Windows leave behind. Hidden names start with a dot.
_JUNK = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})
_MOST_DIGITS = 32
_TRAINING, _HELD_OUT = {"train", "training"}, {"test", "testing", "val", "valid", "validation"}


def class_name(text: str) -> str:
    """One spelling for names that look the same: macOS stores an accent apart from its letter, and keyboards do not."""
    return unicodedata.normalize("NFC", text).strip()


def checked_name(text: str, owner: str) -> str:
    """`class_name`, for text that can be one. `owner` says whose it is, for the error."""
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise InputError(f"{owner} has a name that is not printable UTF-8; rename it")
    if not (name := class_name(text)):
        raise InputError(f"{owner} has a blank name")
    return name


def entries(folder: Path) -> list[Path]:
    """What a person sees in a folder, in one order on every system."""
    try:
        names = [name for name in os.listdir(folder) if not name.startswith(".") and name not in _JUNK]  # noqa: PTH208
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}") from error
    return [folder / name for name in sorted(names, key=class_name)]


def search(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[tuple[Path, InputError | None]]:
    """The pictures in a folder and below it, and any folder that cannot be read. Links are followed, except back up."""
    real = folder.resolve()
    if any(place.is_relative_to(real) for place in above):
        return
    try:
        paths = entries(folder)
    except InputError as error:
        yield folder, error
        return
    for path in paths:
        if path.is_dir():
            yield from search(path, above | {real})
        elif is_picture(path):
            yield path, None
        elif broken := _broken_link(path):
            yield path, broken


def _broken_link(path: Path) -> InputError | None:
    """It may stand for a folder of images, so it cannot be passed over."""
    if path.is_symlink() and not path.exists():
        return InputError(f"the link {path} leads nowhere, or back to itself; mend or remove it")
    return None


def scan(folder: Path) -> dict[str, list[Path]]:
    """Each class's pictures."""
    classes, problems = gather(folder)
    if problems:
        raise UnreadableError.of(problems)
    return classes


def gather(folder: Path, model: Path | None = None) -> tuple[dict[str, list[Path]], list[InputError]]:
    """Each class's pictures, and the places that cannot be read. The folder of a `model` may lie among the classes."""
    classes: dict[str, list[Path]] = {}
    loose, problems, above = [], [], frozenset({folder.resolve()})
    for path in entries(folder):
        if error := _broken_link(path):
            problems.append(error)
        elif not path.is_dir():
            loose += [path] * is_picture(path)
        elif path.resolve() != model:
            name = checked_name(path.name, f"the class folder {str(path)!a}")
            found = dict(search(path, above)) or {path: InputError(f"the class folder {path} has no images")}
            problems += filter(None, found.values())
            classes.setdefault(name, []).extend(place for place, error in found.items() if not error)
    if not classes and not problems:
        hint = "; its images belong in one that is named for their class" if loose else ""
        raise InputError(f"{folder} has no class folders{hint}")
    if loose:
        print(f"Passing over {len(loose)} image(s) in no class folder, such as {str(loose[0])!r}", file=sys.stderr)
    return classes, problems


def refuse_splits(folder: Path) -> None:
    """Refuse the root of a data set, whose `train/` and `test/` are no classes. A class may still be called train."""
    inner = {path.name.casefold(): path for path in entries(folder) if path.is_dir()}
    others = inner.keys() - _TRAINING
    for train in (inner[name] for name in inner.keys() & _TRAINING):
        if (not others or others & _HELD_OUT) and any(path.is_dir() for path in entries(train)):
            raise InputError(f"{folder} holds the splits of a data set, and not classes; give one, such as {train}/")


def content_hash(name: str, path: Path) -> bytes:
    """A hash of a file's bytes and the class that it was given as."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha256(f"{name}\0".encode())).digest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read(root: Path, by_number: bool = True) -> Dataset:
    """A benchmark from `train/` and `test/`. Classes are sorted by name, with 2 before 10 if `by_number`."""
    train, test = scan(root / "train"), scan(root / "test")
    if name := min(train.keys() ^ test.keys(), default=None):
        raise InputError(f"the class {name!r} has no folder in {root / ('test' if name in train else 'train')}")
    names = tuple(sorted(train, key=natural_order) if by_number else train)
    return Dataset("Images from class folders", names, _split(train, names), _split(test, names))


def natural_order(name: str) -> list[str]:
    """For sorting names in which a run of digits counts as one number."""
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(_MOST_DIGITS), name), name]


def _split(classes: Mapping[str, Sequence[Path]], names: Sequence[str]) -> Split:
    paths = [path for name in names for path in classes[name]]
    digest = hashlib.sha256(b"".join(content_hash(name, path) for name in names for path in classes[name])).digest()
    labels = np.repeat(np.arange(len(names), dtype=np.int32), [len(classes[name]) for name in names])
    return Split(Encoded.of_paths(paths, digest), labels, [path.name for path in paths])
