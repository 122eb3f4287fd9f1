"""How many files the process may have open."""

import sys
from contextlib import suppress

if sys.platform != "win32":
    import resource

_WANTED = 16_384
_ON_WINDOWS = 512


def limit() -> int:
    """The most, up to what any run has use for."""
    if sys.platform == "win32":
        return _ON_WINDOWS
    return _capped(resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def raise_limit() -> None:
    """As far as the system allows. The usual 1,024 are fewer than ImageNet's shards."""
    if sys.platform != "win32":
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if limit() < _capped(hard):
            with suppress(ValueError, OSError):  # macOS can refuse less than its hard limit.
                resource.setrlimit(resource.RLIMIT_NOFILE, (_capped(hard), hard))


def _capped(count: int) -> int:
    return _WANTED if count == resource.RLIM_INFINITY else min(count, _WANTED)
