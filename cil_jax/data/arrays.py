"""A benchmark from arrays: those of an `.npz` file, or those given from Python."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import ArrayLike

from cil_jax.core import storage
from cil_jax.core.errors import InputError
from cil_jax.data.dataset import Dataset, Split
from cil_jax.data.folders import natural_order

Arrays = Mapping[str, ArrayLike]

NAMES = ("x_train", "y_train", "x_test", "y_test")
_given: ContextVar[Arrays | None] = ContextVar("given", default=None)


@contextmanager
def given(arrays: Arrays | None) -> Iterator[None]:
    """Within the block, `data.name=arrays` reads these."""
    token = _given.set(arrays)
    try:
        yield
    finally:
        _given.reset(token)


def read(path: str | None) -> Dataset:
    """The arrays that are `given`, or else those in the file. Classes are in the order of their labels."""
    if (arrays := _given.get()) is not None:
        return _dataset(arrays, "the arrays")
    if path is None:
        raise InputError("set data.dir to an .npz file, or give `arrays` from Python")
    try:
        with storage.place(path).open("rb") as file:
            if not isinstance(stored := np.load(file), Mapping):
                raise ValueError("it holds one array, and not several by name")
            loaded = {name: stored[name] if name in (*NAMES, "class_names") else () for name in stored}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path} as an .npz file of plain arrays: {error}") from error
    return _dataset(loaded, path)


def _dataset(arrays: Arrays, source: str) -> Dataset:
    if not isinstance(arrays, Mapping) or any(name not in arrays for name in NAMES):
        found = ", ".join(map(str, arrays)) if isinstance(arrays, Mapping) else type(arrays).__name__
        raise InputError(f"{source} must have {', '.join(NAMES)} by name, not {found}")
    images = {part: as_pixels(f"x_{part}", np.asarray(arrays[f"x_{part}"])) for part in ("train", "test")}
    labels = {part: _labels(f"y_{part}", np.asarray(arrays[f"y_{part}"]), len(images[part])) for part in images}
    train_classes, test_classes = (set(labels[part].tolist()) for part in images)
    if lone := train_classes ^ test_classes:
        label = min(lone, key=str)
        raise InputError(f"the class {label!r} has no image in y_{'test' if label in train_classes else 'train'}")

    is_text = labels["train"].dtype.kind == "U"
    classes = sorted(train_classes, key=natural_order) if is_text else sorted(train_classes)
    columns = {label: column for column, label in enumerate(classes)}
    train, test = (
        Split(images[part], np.array([columns[x] for x in labels[part].tolist()], np.int32)) for part in images
    )
    names = tuple(map(str, np.asarray(arrays.get("class_names", classes)).astype(str).ravel()))
    if len(set(names)) != len(names) or len(names) != len(classes):
        raise InputError(f"class_names must have {len(classes)} different names, one for each label in their order")
    return Dataset("Images from arrays", names, train, test)


def as_pixels(name: str, array: np.ndarray) -> np.ndarray:
    """As uint8 RGB with the channels last."""
    shape = array.shape
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim == 4 and array.shape[-1] not in (1, 3) and array.shape[1] in (1, 3):
        array = np.moveaxis(array, 1, -1)
    if array.ndim != 4 or array.shape[-1] not in (1, 3) or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            f"{name} must be numbers of the shape [n, height, width], with 1 or 3 channels if any, not {shape}"
        )
    if array.dtype != np.uint8:
        low, high = array.min(), array.max()
        is_fraction = array.dtype.kind in "bf" and high <= 1
        if not (low >= 0 and (is_fraction or (high <= 255 and (array % 1 == 0).all()))):
            raise InputError(
                f"{name} runs from {low:g} to {high:g}. Give whole numbers from 0 to 255 or floats from 0 to 1,"
                " with no mean taken out"
            )
        array = (np.rint(255.0 * array) if is_fraction else array).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(array, (*array.shape[:3], 3)))


def _labels(name: str, array: np.ndarray, count: int) -> np.ndarray:
    """One whole number or one text for each image."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)
    if array.shape != (count,):
        raise InputError(f"{name} must have one label for each of the {count:,} images, not the shape {array.shape}")
    if array.dtype.kind in "USO":
        return array.astype(str)
    if not (array % 1 == 0).all() or array.min() < 0:
        raise InputError(f"{name} must hold text or whole numbers that are not negative; leave out unlabelled images")
    return array.astype(np.int64)
