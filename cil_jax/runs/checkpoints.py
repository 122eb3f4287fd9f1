"""Versioned Orbax checkpoints."""

import glob
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint.experimental.v1 as ocp

from cil_jax.errors import InputError
from cil_jax.training.mesh import replicate

FORMAT = 2


class Checkpoint(NamedTuple):
    """A restored pytree, with its number in the series and the JSON notes saved beside it."""

    number: int
    tree: Any
    notes: dict[str, Any]


class Series:
    """Numbered checkpoints in one folder. A checkpoint appears whole or not at all.

    Arrays are stored by their dotted path in the pytree and without sharding, so any number of devices can open them.
    """

    def __init__(self, folder: Path, keep: int | None = None) -> None:
        self.folder = folder
        self._keep = keep

    def numbers(self) -> list[int]:
        """The finished checkpoints, oldest first."""
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isdecimal())

    def save(self, number: int, tree: Any, kept: Any = None, **notes: Any) -> None:
        """Add a checkpoint, then drop the oldest beyond `keep`. Further arrays, `kept`, are stored under that name."""
        policy = ocp.training.preservation_policies.LatestN(self._keep) if self._keep else None
        arrays = {name: np.asarray(leaf) for name, leaf in _by_path(jax.device_get(tree)).items()}
        arrays |= _by_path({"kept": kept})
        notes |= {"format": FORMAT, "checksum": _checksum(arrays)}
        with (
            _without_wildcards(self.folder) as folder,
            ocp.training.Checkpointer(
                folder, preservation_policy=policy, cleanup_tmp_directories=True, lightweight_initialize=True
            ) as checkpointer,
        ):
            checkpointer.save(number, arrays, force=True, custom_metadata=notes)

    def notes(self, number: int) -> dict[str, Any]:
        """The JSON saved beside a checkpoint."""
        with _reading(path := self.folder / str(number)):
            notes: Any = ocp.metadata(path, "state").custom_metadata
            require_format(path, notes["format"])
        return notes

    def read(self, number: int) -> Checkpoint:
        """A checkpoint, with its arrays by dotted path."""
        notes = self.notes(number)
        with _reading(path := self.folder / str(number)):
            arrays: Any = ocp.load(path, checkpointable_name="state")
            if notes["format"] > 1 and notes["checksum"] != _checksum(arrays):
                raise ValueError("the arrays do not match their checksum")
        return Checkpoint(number, arrays, notes)

    def latest(self, like: Any) -> Checkpoint | None:
        """The newest checkpoint, as a pytree with the structure, shapes and types of `like`."""
        if not (numbers := self.numbers()):
            return None
        saved = self.read(numbers[-1])
        return saved._replace(tree=restore(self.folder / str(saved.number), saved.tree, like))

    def delete(self) -> None:
        """Remove the folder."""
        shutil.rmtree(self.folder, ignore_errors=True)


def restore(path: Path, arrays: dict[str, Any], like: Any) -> Any:
    """The arrays of the checkpoint at `path`, on the devices and in the structure of `like`."""
    if _shapes(arrays) != _shapes(_by_path(like)):
        raise InputError(f"checkpoint {path} holds other arrays than this config and method need")
    return replicate(
        jax.tree.map_with_path(lambda at, x: arrays[_name(at)] if x.size else np.empty(x.shape, x.dtype), like)
    )


def require_format(path: Path, found: int) -> None:
    """Refuse what a later version wrote."""
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, and this cil-jax reads up to {FORMAT}; upgrade cil-jax")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        raise InputError(f"checkpoint {path} is damaged; delete it to go on from the one before") from error


def _checksum(arrays: dict[str, Any]) -> int:
    # TensorStore checks its index, but not the arrays' own bytes.
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.asarray(arrays[name]).tobytes(), checksum)
    return checksum


@contextmanager
def _without_wildcards(folder: Path) -> Iterator[Path]:
    """Another path to the folder. Orbax reads `runs [1]` as a glob pattern, and then saves what it cannot open."""
    if glob.escape(str(folder)) == str(folder):
        yield folder
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "checkpoints")).symlink_to(folder)
        yield link


def _by_path(tree: Any) -> dict[str, Any]:
    # Orbax refuses empty arrays, and there is nothing in them to store.
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _shapes(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: (leaf.shape, jax.numpy.result_type(leaf)) for name, leaf in arrays.items()}
