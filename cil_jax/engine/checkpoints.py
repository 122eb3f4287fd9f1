"""Versioned Orbax checkpoints."""

import json
import sys
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as orbax
import orbax.checkpoint.experimental.v1 as ocp

from cil_jax.core import checksums, storage
from cil_jax.core.errors import InputError
from cil_jax.core.types import Json, PyTree
from cil_jax.devices.hosts import on_first
from cil_jax.devices.mesh import replicate
from cil_jax.engine import migrations

FORMAT = 4
_OLDEST_FORMAT = 3
# From this format on, checksums cover every file of a checkpoint, the manifest and the config.
CHECKED_FORMAT = 4
# A bucket cannot rename a folder. There a checkpoint counts once it has this file of Orbax's, which is copied last.
_LAST_FILE = "_CHECKPOINT_METADATA"
# TensorStore's codes for stored bytes that are wrong, cut short or gone.
_PROOFS_OF_DAMAGE = ("DATA_LOSS", "OUT_OF_RANGE", "NOT_FOUND", "FAILED_PRECONDITION")


class DamagedError(InputError):
    """A checkpoint is proven not to be as it was written."""


class Checkpoint(NamedTuple):
    """A restored pytree, with its number in the series and the JSON notes saved beside it."""

    number: int
    tree: PyTree
    notes: Json


@dataclass(frozen=True)
class Series:
    """Numbered checkpoints in one folder. A checkpoint appears and disappears whole.

    Arrays are stored by their dotted path in the pytree and without sharding, so any number of devices can open them.

    Attributes:
        keep: How many of the newest to keep. None keeps all.
    """

    folder: Path
    keep: int | None = None

    def numbers(self) -> list[int]:
        """The finished checkpoints, oldest first."""
        found = (path for path in storage.entries(self.folder) if path.name.isdecimal())
        return sorted(int(path.name) for path in found if not storage.in_bucket(path) or (path / _LAST_FILE).exists())

    def save(self, number: int, tree: PyTree, kept: PyTree = None, **notes: object) -> None:
        """Add a checkpoint, then drop the oldest beyond `keep`. Further arrays, `kept`, are stored under that name."""
        arrays = {name: np.asarray(leaf) for name, leaf in _by_path(jax.device_get(tree)).items()}
        arrays |= _by_path({"kept": kept})
        self._add(number, lambda path: _write(path, arrays, notes | {"format": FORMAT}))

    def save_files(self, number: int, files: dict[str, bytes], notes: dict[str, Any]) -> None:
        """`save`, for a checkpoint of plain files. Hundreds of these are read in the time of one of Orbax's."""
        metadata = json.dumps({"custom_metadata": notes | {"format": FORMAT}}).encode()

        def write(path: Path) -> None:
            path.mkdir()
            for name, content in (files | {_LAST_FILE: metadata}).items():
                (path / name).write_bytes(content)

        self._add(number, write)

    def file(self, number: int, name: str) -> bytes:
        """One of the files of `save_files`."""
        if not checksums.matches_listing(path := self.folder / str(number), only=name):
            raise _damaged(path)
        return (path / name).read_bytes()

    def keep_only(self, numbers: Collection[int]) -> None:
        """Remove every other checkpoint, and anything that a killed save had begun."""
        storage.remove_tree(self._aside)
        for number in self.numbers():
            if number not in numbers:
                self._remove(number)

    def notes(self, number: int) -> Json:
        """The JSON saved beside a checkpoint."""
        return _notes(self.folder / str(number))

    def newest_notes(self) -> Json | None:
        """The newest notes that are not damaged."""
        for number in reversed(self.numbers()):
            with suppress(DamagedError):
                return self.notes(number)
        return None

    def read(self, number: int) -> Checkpoint:
        """A checkpoint, with its arrays by dotted path.

        Raises:
            DamagedError: If its files are not those that were written.
            OSError: If they cannot be read for any other reason.
        """
        notes = _notes(path := self.folder / str(number))
        return Checkpoint(number, _arrays(path, notes), notes)

    def clear(self) -> None:
        """Remove every checkpoint, the newest first."""
        for number in reversed(self.numbers()):
            self._remove(number)

    def latest(self, like: Callable[[], PyTree], repair: bool = True) -> Checkpoint | None:
        """The newest checkpoint in every process, as a pytree with the structure, shapes and types of `like()`.

        Args:
            repair: Name a damaged checkpoint, rename it, and go on with the one before.
        """
        saved = self._newest(repair)
        return saved and saved._replace(tree=restore(self.folder / str(saved.number), saved.tree, like()))

    @property
    def _aside(self) -> Path:
        return self.folder / ".partial"

    def _add(self, number: int, write: Callable[[Path], None]) -> None:
        target = self.folder / str(number)
        purpose = f"to prepare the checkpoint {target}"
        # Orbax writes to a plain path of its own: it reads `runs [1]` as a pattern, and saves what it cannot open.
        with storage.scratch(purpose) as temporary:
            with storage.needing_room(purpose):
                write(written := temporary / "new")
                checksums.write_listing(written)
            self._remove(number)
            if storage.in_bucket(target):
                storage.copy_tree(written, target, _LAST_FILE)
            else:
                storage.copy_tree(written, self._aside)
                self._aside.rename(target)
        for old in self.numbers()[: -self.keep] if self.keep else ():
            self._remove(old)

    @on_first
    def _newest(self, repair: bool) -> Checkpoint | None:
        for number in reversed(self.numbers()):
            try:
                return self.read(number)
            except DamagedError:
                if not repair:
                    raise
                path = self._set_aside(number)
                print(f"checkpoint {path} is damaged; renamed it, and going on from the one before", file=sys.stderr)
        return None

    def _set_aside(self, number: int) -> Path:
        """Move a damaged checkpoint out of the series, and return where it was."""
        path, damaged = self.folder / str(number), self.folder / f"{number}.damaged"
        storage.remove_tree(damaged)
        if storage.in_bucket(path):
            storage.copy_tree(path, damaged)
            self._remove(number)
        else:
            path.rename(damaged)
        return path

    def _remove(self, number: int) -> None:
        """Leaves neither the checkpoint nor anything that a killed save had begun."""
        storage.remove_tree(self._aside)
        if not (path := self.folder / str(number)).exists():
            return
        if storage.in_bucket(path):
            storage.remove_file(path / _LAST_FILE)
        else:
            path = path.rename(self._aside)
        storage.remove_tree(path)


def stages(workdir: Path) -> Series:
    """The state after each finished stage."""
    return Series(workdir / "checkpoints" / "stages")


def job(workdir: Path, stage: int, name: str) -> Series:
    """A job's progress within its stage."""
    return Series(workdir / "checkpoints" / "jobs" / str(stage) / name, keep=2)


def jobs(workdir: Path) -> list[Series]:
    """Every job of which a workdir has progress."""
    folders = storage.entries(workdir / "checkpoints" / "jobs")
    return [Series(path) for folder in folders if folder.name.isdecimal() for path in storage.entries(folder)]


def restore(path: Path, arrays: dict[str, PyTree], like: PyTree) -> PyTree:
    """The arrays of the checkpoint at `path`, on the devices and in the structure of `like`."""
    arrays = migrations.upgrade_arrays(arrays, wanted := _by_path(like))
    if _shapes(arrays) != _shapes(wanted):
        raise InputError(f"checkpoint {path} holds other arrays than this config and method need")
    return replicate(
        jax.tree.map_with_path(lambda at, x: arrays[_name(at)] if x.size else np.empty(x.shape, x.dtype), like)
    )


def require_format(path: Path, found: int) -> None:
    """Refuse what a later version wrote, or one before the first release."""
    if found < _OLDEST_FORMAT:
        raise InputError(f"{path} has format {found}, which no release wrote; start it again")
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, and this cil-jax reads up to {FORMAT}; upgrade cil-jax")


def _write(path: Path, arrays: dict[str, PyTree], notes: Json) -> None:
    """Through Orbax's first interface, which writes the same layout. Its second cannot save from one process alone."""
    own = orbax.multihost.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handlers = orbax.DefaultCheckpointHandlerRegistry()
    handlers.add("state", orbax.args.PyTreeSave, orbax.PyTreeCheckpointHandler(multiprocessing_options=alone))
    options = orbax.CompositeOptions(multiprocessing_options=alone)
    handler = orbax.CompositeCheckpointHandler(composite_options=options, handler_registry=handlers)
    with orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        checkpointer.save(path, orbax.args.Composite(state=orbax.args.PyTreeSave(arrays)), custom_metadata=notes)


def _one_process() -> Any:
    """Orbax otherwise waits for every process of the run."""
    context, own = ocp.Context(), ocp.multihost.process_index()
    context.multiprocessing.primary_host, context.multiprocessing.active_processes = own, {own}
    return context


def _notes(path: Path) -> Json:
    try:
        notes = json.loads((path / _LAST_FILE).read_bytes())["custom_metadata"]
        found = int(notes["format"])
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise _damaged(path) from error
    require_format(path, found)
    has_listing = found >= CHECKED_FORMAT or (path / checksums.LISTING).exists()
    if has_listing and not checksums.matches_listing(path, only=_LAST_FILE):
        raise _damaged(path)
    return notes


def _arrays(path: Path, notes: Json) -> dict[str, PyTree]:
    has_listing = notes["format"] >= CHECKED_FORMAT
    with storage.on_disk(path) as local, _one_process():
        if has_listing and not checksums.matches_listing(local):
            raise _damaged(path)
        try:
            arrays: PyTree = ocp.load(local, checkpointable_name="state")
        except MemoryError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            causes = _causes(error)
            is_incomplete = not (local / "state" / "_METADATA").exists()
            if not has_listing and (is_incomplete or any(map(_proves_damage, causes))):
                raise _damaged(path) from error
            cause = str(causes[-1]).partition(" [source locations")[0]
            raise OSError(f"cannot read the checkpoint {path}, which is left as it is: {cause}") from error
    if not has_listing and notes.get("checksum") != _checksum(arrays):
        raise _damaged(path)
    return arrays


def _causes(error: BaseException) -> list[BaseException]:
    return [error, *_causes(error.__cause__)] if error.__cause__ else [error]


def _proves_damage(error: BaseException) -> bool:
    """For format 3, which has no checksums of its files."""
    if "OS error" in (text := str(error)):  # TensorStore gives the system's errors the same codes as its own.
        return "ENOENT" in text
    return isinstance(error, json.JSONDecodeError | UnicodeDecodeError) or text.startswith(_PROOFS_OF_DAMAGE)


def _damaged(path: Path) -> DamagedError:
    return DamagedError(f"checkpoint {path} is damaged; delete it to go on from the one before")


def _checksum(arrays: dict[str, PyTree]) -> int:
    """What format 3 has in place of checksums of their files."""
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.asarray(arrays[name]).tobytes(), checksum)
    return checksum


def _by_path(tree: PyTree) -> dict[str, PyTree]:
    # Orbax refuses empty arrays, and there is nothing in them to store.
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _shapes(arrays: dict[str, PyTree]) -> dict[str, PyTree]:
    return {name: (leaf.shape, jax.numpy.result_type(leaf)) for name, leaf in arrays.items()}
