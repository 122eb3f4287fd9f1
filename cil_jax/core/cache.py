"""Where downloads, features and compiled programs are kept between runs."""

import functools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

_MOUNTS = Path("/proc/self/mounts")
_SHARED_KINDS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "wekafs", "afs", "fuse.")


def cache_dir() -> Path:
    """`$CIL_CACHE`, or the user's cache folder. Everything in it can be deleted, and it need not be writable."""
    given = os.environ.get("CIL_CACHE") or platformdirs.user_cache_dir("cil-jax")
    return Path(os.path.realpath(Path(given).expanduser()))  # `Path.resolve` raises on a looping link.


@contextmanager
def making(path: Path) -> Iterator[None]:
    """Around looking for an entry and making it. Other processes wait, and then find it. Its folder is created."""
    locks = cache_dir() / "locks"
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # Without a lock, work is only repeated.
            for folder in (path.parent, locks):
                folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(locks / "-".join(path.relative_to(cache_dir()).parts)))
        yield


def is_shared() -> bool:
    """Whether the cache is on a file system that other machines mount too. Only Linux is asked."""
    kinds = {}
    with suppress(OSError):
        for line in _MOUNTS.read_text(errors="replace").splitlines():
            _, escaped, kind, *_ = line.split()
            kinds[Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), escaped))] = kind
    folder = cache_dir()
    return next((kinds[place] for place in (folder, *folder.parents) if place in kinds), "").startswith(_SHARED_KINDS)


@functools.cache
def report_unusable(path: Path, cause: str) -> None:
    """Say once why a part of the cache saves no time."""
    print(f"Cannot use the cache {path}, so some work is repeated: {cause}", file=sys.stderr)
