"""A frozen encoder's features on disk, under the hash of each image's pixels."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from PIL import Image

from cil_jax.cache import cache_dir


class FeatureCache:
    """One SQLite file for each encoder. Any run, process or thread that meets the same pixels finds their features.

    Args:
        encoder: Text that changes with the weights, the preprocessing and the precision.
    """

    def __init__(self, encoder: str) -> None:
        self._path = cache_dir() / "features" / f"{hashlib.sha256(encoder.encode()).hexdigest()[:32]}.sqlite"
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # Features say much about private photos.
        self._lock = threading.Lock()
        with self._guarded():
            self._database = sqlite3.connect(self._path, timeout=600, check_same_thread=False)
            self._database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")

    @staticmethod
    def key(picture: Image.Image, turns: int) -> bytes:
        """What a picture's features are stored under."""
        return hashlib.sha256(b"%d %d %d " % (*picture.size, turns) + picture.tobytes()).digest()[:16]

    def get(self, keys: list[bytes]) -> dict[bytes, np.ndarray]:
        """The features of those keys that have any."""
        query = f"SELECT key, vector FROM features WHERE key IN ({','.join('?' * len(keys))})"
        with self._guarded():
            return {key: np.frombuffer(vector, "<f4") for key, vector in self._database.execute(query, keys)}

    def put(self, features: Mapping[bytes, np.ndarray]) -> None:
        """Store features, all or none."""
        rows = [(key, vector.astype("<f4").tobytes()) for key, vector in features.items()]
        with self._guarded(), self._database:
            self._database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)

    def close(self) -> None:
        """Let go of the file."""
        self._database.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise OSError(f"cannot use the feature cache {self._path}, which can be deleted: {error}") from error
