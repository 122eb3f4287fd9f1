"""Holding a workdir against other commands."""

import secrets
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import filelock

from cil_jax.core import storage
from cil_jax.core.errors import InputError


def lock(folder: Path, wait: bool = False) -> AbstractContextManager[Any]:
    """Make the folder and hold it against other commands. A bucket has no locks."""
    if storage.in_bucket(folder):
        return nullcontext()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        guard = filelock.FileLock(folder / ".lock")
        try:
            return guard.acquire(blocking=False)
        except filelock.Timeout:
            if not wait:
                raise InputError(f"workdir {folder} is in use by another run") from None
            print(f"Waiting for another command to finish with {folder}", file=sys.stderr)
            return guard.acquire()
    except OSError as error:
        raise InputError(f"cannot write to workdir {folder}: {error.strerror}") from error


class Lease:
    """In place of a lock in a bucket: the run that came last owns the workdir, and any other stops before it saves."""

    def __init__(self, workdir: Path) -> None:
        self._path, self._token = workdir / ".owner", secrets.token_bytes(16)
        if storage.in_bucket(workdir):
            storage.write_bytes(self._path, self._token)

    def check(self) -> None:
        """Stop if another run has taken over."""
        if storage.in_bucket(self._path) and self._path.read_bytes() != self._token:
            raise InputError(f"another run has taken over the workdir {self._path.parent}, so this one stops")
