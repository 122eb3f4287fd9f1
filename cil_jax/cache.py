"""Where downloads and compiled programs are kept between runs."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """`$CIL_CACHE`, or the user's cache folder. Everything in it can be deleted."""
    return Path(os.environ.get("CIL_CACHE") or platformdirs.user_cache_dir("cil-jax")).expanduser().resolve()
