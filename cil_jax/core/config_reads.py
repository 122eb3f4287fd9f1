"""Noticing which of a config's keys some code reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ml_collections import ConfigDict

_read: ContextVar[set[str] | None] = ContextVar("read", default=None)


class _Watched(ConfigDict):
    """A section that knows its place. Copies of it do too."""

    def __getitem__(self, key: str) -> Any:
        if (read := _read.get()) is not None:
            read.add(f"{self.__dict__.get('_prefix', '')}{key}")
        return super().__getitem__(key)


def watched(config: ConfigDict, prefix: str = "") -> ConfigDict:
    """A copy whose reads are `noticed`."""
    copy = _Watched()
    object.__setattr__(copy, "_prefix", prefix)
    for key, value in config.items():
        copy[key] = watched(value, f"{prefix}{key}.") if isinstance(value, ConfigDict) else value
    return copy.lock()


@contextmanager
def noticed(keys: set[str] | None) -> Iterator[None]:
    """Within the block, add to `keys` each dotted key that is read from a watched config."""
    token = _read.set(keys)
    try:
        yield
    finally:
        _read.reset(token)


@contextmanager
def unnoticed() -> Iterator[None]:
    """For code that checks or copies values, and does not use them."""
    with noticed(None):
        yield
