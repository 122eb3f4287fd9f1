"""Where downloads, features and compiled programs are kept between runs."""

import functools
import os
import sys
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """`$CIL_CACHE`, or the user's cache folder. Everything in it can be deleted, and it need not be writable."""
    given = os.environ.get("CIL_CACHE") or platformdirs.user_cache_dir("cil-jax")
    return Path(os.path.realpath(Path(given).expanduser()))  # `Path.resolve` raises on a looping link.


@functools.cache
def report_unusable(path: Path, cause: str) -> None:
    """Say once why a part of the cache saves no time."""
    print(f"Cannot use the cache {path}, so some work is repeated: {cause}", file=sys.stderr)
