"""Holding a workdir against other commands."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from cil_jax.core import bucket_lock, storage
from cil_jax.core.errors import InputError


@contextmanager
def lock(folder: Path, wait: bool = False) -> Iterator[None]:
    """Make the folder and hold it against other commands. On a disk it can `wait` for them."""
    with ExitStack() as stack:
        try:
            if storage.in_bucket(folder):
                stack.enter_context(bucket_lock.holding(folder))
            else:
                stack.enter_context(_on_disk(folder, wait))
        except OSError as error:
            cause = "there is no such bucket" if _lacks_bucket(folder, error) else error.strerror or error
            raise InputError(f"cannot write to workdir {folder}: {cause}") from error
        yield


def _lacks_bucket(folder: Path, error: OSError) -> bool:
    return storage.in_bucket(folder) and isinstance(error, FileNotFoundError)


def _on_disk(folder: Path, wait: bool) -> filelock.AcquireReturnProxy:
    folder.mkdir(parents=True, exist_ok=True)
    guard = filelock.FileLock(folder / ".lock")
    try:
        return guard.acquire(blocking=False)
    except filelock.Timeout:
        if not wait:
            raise InputError(f"workdir {folder} is in use by another run") from None
        print(f"Waiting for another command to finish with {folder}", file=sys.stderr)
        return guard.acquire()
