"""Proving that stored files are, or are not, as they were written."""

import hashlib
import json
import zlib
from pathlib import Path

LISTING = "checksums.json"
_BLOCK = 2**20


def of_json(value: object) -> str:
    """A checksum that ignores the layout and the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def write_listing(folder: Path) -> None:
    """Store in a folder the checksum of every file in and below it."""
    files = (path for path in folder.rglob("*") if path.is_file())
    listing = {path.relative_to(folder).as_posix(): _of_file(path) for path in files}
    (folder / LISTING).write_text(json.dumps(listing))


def matches_listing(folder: Path, only: str | None = None) -> bool:
    """Whether every listed file, or the one named, is there with its checksum.

    Raises:
        OSError: If a file is there and cannot be read, which proves nothing about it.
    """
    try:
        listing = dict(json.loads((folder / LISTING).read_bytes()))
        return all(_of_file(folder / name) == listing[name] for name in ([only] if only else listing))
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return False


def _of_file(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            checksum = zlib.crc32(block, checksum)
    return checksum
