"""Holding a folder in a bucket, through the store's conditional writes.

The lock is one object, which names its holder. That holder writes it again every few seconds, and anyone may replace it
once the store's own clock shows it to be older than the lease. Each write succeeds only on the version last seen, so of
two rivals one wins.
"""

import json
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import NamedTuple

from cil_jax.core.errors import InputError

LEASE_SECONDS = 60.0
_RENEWALS = 4
_OBJECT = "b/{}/o/{}"

_held: dict[Path, "_Lock"] = {}


class _Version(NamedTuple):
    """The lock's object. Generation 0 is the store's name for one that does not exist."""

    generation: int = 0
    holder: str = ""
    age: float = float("inf")


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Hold the folder for the block. It waits out the lease of a holder that has died.

    Raises:
        InputError: If the holder is alive.
    """
    lock, released = _Lock(folder), threading.Event()
    lock.acquire()
    renewing = threading.Thread(target=lock.keep, args=(released,), daemon=True)
    renewing.start()
    _held[folder] = lock
    try:
        yield
    finally:
        _held.pop(folder, None)
        released.set()
        renewing.join()
        lock.release()


def confirm(path: Path) -> None:
    """Call before changing anything. It raises if the path is in a folder that was held, and has been lost."""
    for folder in path.parents:
        if lock := _held.get(folder):
            lock.confirm()


class _Lock:
    def __init__(self, folder: Path) -> None:
        from etils.epath.backend import fsspec_backend

        try:
            from gcsfs.retry import GenerationMismatchError
        except ImportError as error:  # An older gcsfs would pass over a write's condition in silence.
            raise InputError(f"locking {folder} needs a newer gcsfs; install cil-jax with the extra `gcs`") from error
        self._refusals = FileExistsError, GenerationMismatchError
        # The client behind the paths themselves.
        self._folder, self._store = folder, fsspec_backend.fs(folder)
        self._bucket, self._name, _ = self._store.split_path(str(folder / ".lock"))
        self._token, self._renewed_at, self._turn = secrets.token_hex(16), 0.0, threading.Lock()

    def acquire(self) -> None:
        first = found = self._look()
        if first.age <= LEASE_SECONDS:
            print(f"Waiting up to {LEASE_SECONDS:.0f} s to see if the run in {self._folder} is alive", file=sys.stderr)
        while found.age <= LEASE_SECONDS and found.generation == first.generation:
            time.sleep(LEASE_SECONDS / 30)
            found = self._look()
        if found.age <= LEASE_SECONDS or not self._replace(found):
            raise InputError(f"workdir {self._folder} is in use by another run")
        self._store.invalidate_cache()  # Its listings are from before the last holder had finished.

    def keep(self, released: threading.Event) -> None:
        while not released.wait(LEASE_SECONDS / _RENEWALS):
            # The client raises many kinds. The next try may work, and `confirm` raises what matters.
            with suppress(Exception):
                self._renew()

    def confirm(self) -> None:
        # By the wall clock, since a monotonic one stands still while a machine sleeps.
        if not 0 <= time.time() - self._renewed_at < LEASE_SECONDS / 2 and not self._renew():
            raise InputError(f"another run has taken over the workdir {self._folder}, so this one stops")

    def release(self) -> None:
        with suppress(Exception):  # A lock that stays behind runs out.
            if (found := self._look()).holder == self._token:
                self._store.call("DELETE", _OBJECT, self._bucket, self._name, ifGenerationMatch=found.generation)

    def _renew(self) -> bool:
        with self._turn:
            found = self._look()
            if found.holder == self._token and self._replace(found):
                return True
            self._renewed_at = 0.0
            return False

    def _look(self) -> _Version:
        try:
            headers, body = self._store.call("GET", _OBJECT, self._bucket, self._name)
        except FileNotFoundError:
            return _Version()
        found = json.loads(body)
        age = parsedate_to_datetime(headers["Date"]) - datetime.fromisoformat(found["updated"])
        return _Version(int(found["generation"]), found.get("metadata", {}).get("holder", ""), age.total_seconds())

    def _replace(self, seen: _Version) -> bool:
        started, path = time.time(), f"{self._bucket}/{self._name}"
        try:
            self._store.pipe_file(path, b"", metadata={"holder": self._token}, if_generation_match=seen.generation)
        except self._refusals:
            # The client repeats a request whose answer was lost, and may have been refused over its own first try.
            if self._look().holder != self._token:
                return False
        self._renewed_at = started
        return True
