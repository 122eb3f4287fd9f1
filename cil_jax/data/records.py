"""The records of a TFDS split, however many shards it has, and an index of them that is made once."""

import functools
import hashlib
import io
import threading
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

from cil_jax.core import cache, storage
from cil_jax.devices import cpu, open_files
from cil_jax.devices.progress import progress_bar

if TYPE_CHECKING:
    from array_record.python.array_record_data_source import ArrayRecordDataSource
    from tensorflow_datasets.core import DatasetInfo
    from tensorflow_datasets.core.utils.shard_utils import FileInstruction

_CHUNK = 256
# Of the files that a process may open. A set has two splits, and a shard in a bucket takes about three.
_SHARE_OF_FILES = 1 / 12
_MOST_THREADS = 16


class Index(NamedTuple):
    """Of each record, in the order in which they are stored.

    Attributes:
        names: UTF-8, and empty if no feature was asked for.
        sizes: The bytes of its image.
    """

    labels: Int[np.ndarray, "n"]
    names: Shaped[np.ndarray, "n"]
    sizes: Int[np.ndarray, "n"]


class Records:
    """Random access from any thread. TFDS's own source would keep every shard open; this closes the least used."""

    def __init__(self, info: "DatasetInfo", split: str) -> None:
        import tensorflow_datasets as tfds

        if info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
            raise ValueError("it is not in the ArrayRecord format")
        self._features, self._shards = info.features, info.splits[split].file_instructions
        self._starts = np.cumsum([0, *(shard.take for shard in self._shards)])
        images = (name for name, feature in info.features.items() if isinstance(feature, tfds.features.Image))
        self._decoders = {name: tfds.decode.SkipDecoding() for name in images}
        self._most_open = max(int(_SHARE_OF_FILES * open_files.limit()), 1)
        self._open = functools.lru_cache(self._most_open)(functools.partial(_opened, self._shards))

    def image(self, record: int) -> bytes:
        """As it is encoded."""
        shard = int(np.searchsorted(self._starts, record, "right")) - 1
        (example,) = self._examples(shard, [int(record - self._starts[shard])])
        return example["image"]

    def index(self, name_key: str | None) -> Index:
        """From the cache, unless a shard has changed. Making it reads every record, in one process of each host."""
        with ThreadPoolExecutor(_MOST_THREADS) as pool:
            stamps = list(pool.map(_stamp, self._shards))
        name = hashlib.sha256(repr((name_key, stamps)).encode()).hexdigest()[:32]
        path = cache.cache_dir() / "indexes" / f"{name}.npz"
        with cache.making(path):
            # A zip has checksums, so a damaged file raises one of these.
            with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
                return Index(*(stored[field] for field in Index._fields))
            index = self._read_index(name_key)
            np.savez(content := io.BytesIO(), **index._asdict())
            try:
                storage.write_bytes(path, content.getvalue())
            except OSError as error:
                cache.report_unusable(path.parent, str(error))
            return index

    def _read_index(self, name_key: str | None) -> Index:
        def entries(shard: int) -> list[tuple[int, bytes, int]]:
            examples = self._examples(shard, range(self._shards[shard].take))
            return [(int(one["label"]), one[name_key] if name_key else b"", len(one["image"])) for one in examples]

        found = []
        pool = ThreadPoolExecutor(min(cpu.cores(), _MOST_THREADS, self._most_open))
        try:
            with progress_bar("indexing", int(self._starts[-1]), "img") as bar:
                for some in pool.map(entries, range(len(self._shards))):
                    found += some
                    bar.update(len(some))
        finally:
            pool.shutdown(cancel_futures=True)
        return Index(*map(np.array, zip(*found, strict=True)))

    def _examples(self, shard: int, positions: Sequence[int]) -> Iterator[dict[str, bytes]]:
        source, turn = self._open(shard)
        for first in range(0, len(positions), _CHUNK):
            with turn:
                chunk = [source[position] for position in positions[first : first + _CHUNK]]
            yield from (self._features.deserialize_example_np(record, decoders=self._decoders) for record in chunk)


def _opened(shards: Sequence["FileInstruction"], number: int) -> tuple["ArrayRecordDataSource", "threading.Lock"]:
    """A shard, which closes once nothing refers to it, and a lock for reading it."""
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    return ArrayRecordDataSource([shards[number]]), threading.Lock()


def _stamp(shard: "FileInstruction") -> tuple[str, int, int, int]:
    """What changes with a shard's contents."""
    if not storage.in_bucket(shard.filename):
        status = Path(shard.filename).stat()
        return shard.filename, shard.take, status.st_size, status.st_mtime_ns
    from etils import epath

    remote = epath.Path(shard.filename).stat()
    return shard.filename, shard.take, remote.length, remote.mtime
