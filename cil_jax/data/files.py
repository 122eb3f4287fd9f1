"""Checked downloads, and finding and reading the files that define benchmarks."""

import functools
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from cil_jax.core import storage
from cil_jax.core.cache import cache_dir, making, report_unusable
from cil_jax.core.errors import InputError

RETRY_SECONDS = (1, 4, 10)
_BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def download(url: str, sha256: str, name: str, instead: str) -> Path:
    """Fetch `url` into the cache as `name`, unless a file with that checksum is there. Of several processes, one does.

    Args:
        instead: The config key that gives a local copy, for the error message.
    """
    import pooch

    target = cache_dir() / "downloads" / name
    with making(target):
        with suppress(OSError):
            if pooch.file_hash(str(target)) == sha256:
                return target
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            report_unusable(cache_dir() / "downloads", str(error.strerror))
            target = Path(_passing_downloads().name, name)
        try:
            _retrying(lambda: pooch.retrieve(url, f"sha256:{sha256}", target.name, target.parent, progressbar=True))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot download {url}; set {instead} to a local copy. Cause: {error}") from error
    return target


def _retrying(fetch: Callable[[], str]) -> str:
    """Try again after a broken connection or a busy server. Pooch's own retries would also repeat a 404."""
    import requests

    for seconds in RETRY_SECONDS:
        try:
            return fetch()
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            if status and status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _BUSY:
                raise
            print(f"A download failed ({status or type(error).__name__}); trying again in {seconds} s", file=sys.stderr)
            time.sleep(seconds)
    return fetch()


@functools.cache
def _passing_downloads() -> tempfile.TemporaryDirectory[str]:
    """A folder that lasts as long as the process."""
    with storage.needing_room("for downloads"):
        return tempfile.TemporaryDirectory()


def read_text(path: Path) -> str:
    """A file's text, in UTF-8 or in the UTF-16 of some Windows programs, without a byte-order mark."""
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each after its number."""
    return [(number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]


def locate(location: Path, places: Sequence[str], marker: str, title: str) -> Path:
    """The first of the `places` below `location` that holds `marker`."""
    for place in places:
        if (location / place / marker).exists():
            return location / place
    raise InputError(f"no {title} in {location}: expected {marker} there or in {places[0]}/")


def require_all(paths: list[Path]) -> list[Path]:
    """The paths, once each is known to exist."""
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} is missing")
    return paths


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object. A name given twice is an error, where `json` would keep the last."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
            raise InputError(f"{path} lists {repeated[0]!r} twice")
        return dict(pairs)

    try:
        value = json.loads(read_text(path), object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object")
    return value
