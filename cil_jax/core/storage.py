"""Places that are on a disk or in a `gs://` bucket, and writing to them safely."""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cil_jax.core import bucket_lock
from cil_jax.core.errors import InputError

BUCKET = "gs://"
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "No usable temporary directory")


def place(path: str | os.PathLike[str]) -> Path:
    """An absolute path, or for a bucket an etils path, which has the methods of `Path` that are used here."""
    if not in_bucket(path):
        return _resolved(Path(os.path.expanduser(path)))  # noqa: PTH111
    from etils import epath

    remote: Any = epath.Path(path)
    return remote


def _resolved(path: Path) -> Path:
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise InputError(f"{path} leads through a link that points back to itself") from error
    return path.resolve()


def in_bucket(path: str | os.PathLike[str]) -> bool:
    """Whether the path starts with `gs://`."""
    return os.fspath(path).startswith(BUCKET)


def require_reachable(folder: Path) -> None:
    """Refuse a place in a bucket that this machine may not read."""
    try:
        if in_bucket(folder):
            folder.exists()
    except Exception as error:  # The client, its credentials and its HTTP library each raise their own kinds.
        raise InputError(f"cannot reach {folder}; check this machine's credentials. Cause: {error}") from error


def entries(folder: Path) -> list[Path]:
    """What a folder holds, or nothing if there is none."""
    return sorted(folder.iterdir()) if folder.is_dir() else []


def write_bytes(path: Path, content: bytes | bytearray) -> None:
    """Replace a file in one step, so that a kill, a power cut or a full disk leaves the old or the new one."""
    if in_bucket(path):
        bucket_lock.confirm(path)
        path.write_bytes(bytes(content))
        return
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def write_text(path: Path, text: str) -> None:
    """Replace a UTF-8 file in one step."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: object) -> None:
    """Replace a JSON file in one step."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def copy_tree(source: Path, target: Path, last: str = "") -> None:
    """Copy a folder's files, and the entry named `last` after all the others."""
    target.mkdir(parents=True, exist_ok=True)
    for entry in sorted(entries(source), key=lambda entry: entry.name == last):
        if entry.is_dir():
            copy_tree(entry, target / entry.name)
        else:
            write_bytes(target / entry.name, entry.read_bytes())


def remove_file(path: Path) -> None:
    """Remove a file, if it is there."""
    bucket_lock.confirm(path)
    path.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    """Remove a folder, if it is there."""
    remote: Any = folder
    if not in_bucket(folder):
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.exists():
        bucket_lock.confirm(folder)
        remote.rmtree()


@contextmanager
def scratch(purpose: str) -> Iterator[Path]:
    """A temporary folder."""
    with needing_room(purpose):
        folder = tempfile.TemporaryDirectory()
    with folder:
        yield Path(folder.name)


@contextmanager
def needing_room(purpose: str) -> Iterator[None]:
    """Around writes to the temporary folder. If it is full, the error says where it is, and what it was for."""
    try:
        yield
    except (OSError, ValueError) as error:  # TensorStore raises the second, with the system's words in its text.
        where = tempfile.tempdir or os.environ.get("TMPDIR", "/tmp")
        if any(sign in str(error) for sign in _NO_ROOM):
            raise OSError(f"no room in the temporary folder {where} {purpose}; free some, or set TMPDIR") from error
        raise OSError(f"cannot use the temporary folder {where} {purpose}: {error}") from error


@contextmanager
def on_disk(folder: Path) -> Iterator[Path]:
    """The folder itself, or a temporary copy of one in a bucket."""
    if not in_bucket(folder):
        yield folder
        return
    with scratch(f"for a copy of {folder}") as temporary:
        copy_tree(folder, copy := temporary / folder.name)
        yield copy
