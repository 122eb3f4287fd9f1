"""The official CIFAR-100 archives, binary or pickled, packed or unpacked."""

import io
import pickle
import tarfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from cil_jax.core.errors import InputError
from cil_jax.data import files
from cil_jax.data.dataset import Dataset, Split

DESCRIPTION = "CIFAR-100 (Alex Krizhevsky, Vinod Nair and Geoffrey Hinton; Krizhevsky, 2009)"
URL = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
SHA256 = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
SIZES = {"train": 50_000, "test": 10_000}

_CLASSES = 100
_PIXELS = 3 * 32 * 32
_BINARY = ("train.bin", "test.bin", "fine_label_names.txt")
_PICKLED = ("train", "test", "meta")


def download() -> Path:
    """Fetch the binary archive into the cache."""
    return files.download(URL, SHA256, "cifar-100-binary.tar.gz", "data.dir")


def read(location: Path) -> Dataset:
    """Read CIFAR-100 from an archive, its unpacked folder, or the folder that holds either."""
    place = _locate(location)
    try:
        contents = _unpack(place) if place.is_file() else _read_folder(place)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"cannot read {place}, which may be truncated: {error}") from error
    binary = any(name in contents for name in _BINARY)
    for name in _BINARY if binary else _PICKLED:
        if name not in contents:
            raise InputError(f"{place / name} is missing")
    if binary:
        names_file = place / "fine_label_names.txt"
        names = contents[names_file.name].decode("utf-8-sig", errors="replace").split()
        train, test = (_binary_split(place / f"{split}.bin", contents[f"{split}.bin"]) for split in SIZES)
    else:
        names_file = place / "meta"
        (names,) = _unpickle(names_file, contents["meta"], "fine_label_names")
        train, test = (
            _split(place / split, *_unpickle(place / split, contents[split], "data", "fine_labels")) for split in SIZES
        )
    if len(names) != _CLASSES:
        raise InputError(f"{names_file} has {len(names)} class names, not {_CLASSES}")
    return Dataset(DESCRIPTION, tuple(map(str, names)), train, test)


def _locate(location: Path) -> Path:
    if not location.exists():
        raise InputError(f"data.dir {location} does not exist")
    for suffix in ("", ".tar.gz"):
        for layout in ("binary", "python"):
            if (place := location / f"cifar-100-{layout}{suffix}").exists():
                return place
    if location.is_file() or any((location / name).is_file() for name in _BINARY + _PICKLED):
        return location
    raise InputError(
        f"no CIFAR-100 in {location}: expected cifar-100-binary or cifar-100-python, as a folder or a .tar.gz"
        " (for a TFDS folder, set data.source=tfds)"
    )


def _read_folder(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in _BINARY + _PICKLED if (folder / name).is_file()}


def _unpack(archive: Path) -> dict[str, bytes]:
    contents = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            name = Path(member.name).name
            if name in _BINARY + _PICKLED and (stream := tar.extractfile(member)):
                contents[name] = stream.read()
    return contents


def _binary_split(path: Path, content: bytes) -> Split:
    expected = SIZES[path.stem] * (2 + _PIXELS)  # A record is the coarse label, the fine label and the pixels.
    if len(content) != expected:
        raise InputError(f"{path} is truncated or not CIFAR-100: it has {len(content):,} bytes, not {expected:,}")
    records = np.frombuffer(content, np.uint8).reshape(-1, 2 + _PIXELS)
    return _split(path, records[:, 2:], records[:, 1])


def _split(path: Path, pixels: Any, labels: Any) -> Split:
    pixels, labels, size = np.asarray(pixels), np.asarray(labels), SIZES[path.stem]
    if pixels.shape != (size, _PIXELS) or pixels.dtype != np.uint8 or labels.shape != (size,):
        raise InputError(f"{path} does not hold {size:,} CIFAR-100 images")
    if not np.array_equal(np.unique(labels), np.arange(_CLASSES)):
        raise InputError(f"{path} is damaged: its labels are not 0 to {_CLASSES - 1}")
    return Split(np.ascontiguousarray(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), labels.astype(np.int32))


class _ArrayUnpickler(pickle.Unpickler):
    """Builds containers, numbers, text and NumPy arrays, and calls nothing else."""

    _ADMITTED = frozenset(
        {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
        }
    )

    def find_class(self, module: str, name: str) -> object:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in self._ADMITTED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only arrays are admitted")
        return super().find_class(module, name)


def _unpickle(path: Path, content: bytes, *keys: str) -> list[Any]:
    try:
        # The official files were written by Python 2, whose strings hold the pixels.
        batch = _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()
        return [batch[key] for key in keys]
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path} is truncated or not a CIFAR-100 pickle: {error}") from error
