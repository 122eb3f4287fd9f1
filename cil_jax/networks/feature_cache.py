"""A frozen encoder's features on disk, under the hash of each image's pixels."""

import hashlib
import socket
import sqlite3
import sys
import threading
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

import numpy as np
from PIL import Image

from cil_jax.core.cache import cache_dir, is_shared, report_unusable

_TABLE = "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB NOT NULL, checksum INTEGER NOT NULL)"
# The statements are fixed, so a plain SQL error means that the stored schema has changed.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_CONSTRAINT")


class FeatureCache:
    """One SQLite file for each encoder. Any run, process or thread that meets the same pixels finds their features.

    No fault of the file is an error: what cannot be read, or fails its checksum, is missing.

    Args:
        encoder: Text that changes with the weights, the preprocessing and the precision.
    """

    def __init__(self, encoder: str) -> None:
        name = hashlib.sha256(f"{_TABLE} {encoder}".encode()).hexdigest()[:32]
        # SQLite's locks do not hold between machines, so each that shares the folder has a file of its own.
        machine = f".{socket.gethostname()}" if is_shared() else ""
        self._path = cache_dir() / "features" / f"{name}{machine}.sqlite"
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None

    @staticmethod
    def key(picture: Image.Image, turns: int) -> bytes:
        """What a picture's features are stored under."""
        return hashlib.sha256(b"%d %d %d " % (*picture.size, turns) + picture.tobytes()).digest()[:16]

    def get(self, keys: list[bytes]) -> dict[bytes, np.ndarray]:
        """The features of those keys that have any."""
        query = f"SELECT key, vector, checksum FROM features WHERE key IN ({','.join('?' * len(keys))})"
        found = {}
        with self._guarded():
            for key, vector, checksum in self._connection().execute(query, keys):
                if key in keys and isinstance(vector, bytes) and checksum == zlib.crc32(key + vector):
                    found[key] = np.frombuffer(vector, "<f4")
        return found

    def put(self, features: Mapping[bytes, np.ndarray]) -> None:
        """Store features, all or none."""
        vectors = {key: vector.astype("<f4").tobytes() for key, vector in features.items()}
        rows = [(key, vector, zlib.crc32(key + vector)) for key, vector in vectors.items()]
        with self._guarded(), self._connection() as database:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        """Let go of the file."""
        if self._database:
            self._database.close()
        self._database = None

    def _connection(self) -> sqlite3.Connection:
        if not self._database:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # Features say much about private photos.
            self._database = sqlite3.connect(self._path, timeout=600, check_same_thread=False)
            self._database.execute(_TABLE)
        return self._database

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                report_unusable(self._path, str(error))
                self.close()
                if _is_damage(error):
                    with suppress(OSError):
                        self._path.unlink()


def discard(features: Collection[np.ndarray]) -> None:
    """Erase these features from the caches of all encoders, whatever version of the code stored them."""
    vectors = {feature.astype("<f4").tobytes() for feature in features}
    for path in sorted((cache_dir() / "features").glob("*.sqlite")) if vectors else ():
        try:
            with closing(sqlite3.connect(path, timeout=600)) as database, database:
                database.execute("PRAGMA secure_delete = ON")
                database.create_function("is_discarded", 1, vectors.__contains__)
                database.execute("DELETE FROM features WHERE is_discarded(vector)")
        except sqlite3.Error as error:
            print(f"The cache {path} may still hold their features, so delete it: {error}", file=sys.stderr)


def _is_damage(error: Exception) -> bool:
    if name := getattr(error, "sqlite_errorname", None):
        return name.startswith(_DAMAGE)
    return not isinstance(error, OSError)  # Python's own complaint, about stored bytes that should have been text.
