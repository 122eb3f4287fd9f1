"""From pictures on the host to their features, for a network whose weights are fixed."""

import hashlib
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from cil_jax.core.errors import InputError
from cil_jax.data import augment
from cil_jax.data.augment import Transform
from cil_jax.data.dataset import Encoded, HostImages, picture
from cil_jax.devices import cpu, mesh, preemption
from cil_jax.devices.progress import progress_bar
from cil_jax.networks.backbones import Network, settings_of
from cil_jax.networks.feature_cache import FeatureCache
from cil_jax.networks.vit import Transformer

# A picture's cache key, and its features, its cut pixels, or why it cannot be read.
_Read = tuple[bytes, np.ndarray | InputError]

# A larger batch is no faster on CPU, and a single picture would wait for all its padding.
_CPU_PIXELS, _THREAD_PIXELS = 16 * 224**2, 4 * 224**2
_CHUNK = 64
_THREADS = min(cpu.cores(), 16)


class Embedder:
    """Decodes in threads and encodes in batches of one size, so memory does not grow with the number of pictures.

    Args:
        weights_hash: Given, features are kept in the cache.
    """

    def __init__(
        self, network: Network, variables: Any, transform: Transform, batch_size: int, weights_hash: str | None = None
    ) -> None:
        self.network, self.variables, self.transform = network, variables, transform.plain
        size, devices = transform.size, jax.local_device_count()
        # On a CPU, a transformer is fastest with a few pictures in each of several threads.
        self._threaded = mesh.on_cpu() and isinstance(network, Transformer)
        cpu_pixels = _THREAD_PIXELS if self._threaded else _CPU_PIXELS
        most = max(cpu_pixels // size**2, 1) if mesh.on_cpu() else batch_size
        self._batch_size = -(-min(batch_size, most) // devices) * devices
        resizing = (size, transform.centre, transform.whole_frame, transform.interpolation)
        settings = (*resizing, jnp.dtype(network.dtype).name)
        self._cache_name = weights_hash and repr((weights_hash, _code_hash(), *settings, *settings_of(network)))

    def __call__(self, images: HostImages, turns: int = 0) -> Float[np.ndarray, "n features"]:
        """Every picture's features, after `turns` right angles anticlockwise. The first unreadable one raises."""
        table = np.empty((len(images), self.network.width), np.float32)
        with closing(self.each(images, turns)) as results:
            for position, result in enumerate(results):
                if isinstance(result, InputError):
                    raise result
                table[position] = result
        return table

    def each(
        self, images: HostImages, turns: int = 0, cached: bool = True
    ) -> Generator[np.ndarray | InputError, None, None]:
        """In order, each picture's features or the reason why it cannot be read.

        Args:
            cached: If false, the cache is neither read nor written.
        """
        with ExitStack() as stack:
            name = self._cache_name if cached else None
            cache = stack.enter_context(closing(FeatureCache(name))) if name else None
            bar = stack.enter_context(progress_bar("features", len(images), "img"))
            reads = stack.enter_context(closing(self._read_ahead(images, turns, cache)))
            while chunk := list(islice(reads, -(-_CHUNK // self._batch_size) * self._batch_size)):
                cut = {key: value for key, value in chunk if isinstance(value, np.ndarray) and value.ndim > 1}
                fresh = dict(zip(cut, self._encode(list(cut.values())), strict=True))
                if cache and fresh:
                    cache.put(fresh)
                bar.update(len(chunk))
                preemption.check()
                yield from (fresh.get(key, value) for key, value in chunk)

    def _read_ahead(self, images: HostImages, turns: int, cache: FeatureCache | None) -> Generator[_Read, None, None]:
        # A decoded file can be large, so a thread holds one at a time. Arrays are small and many.
        group = 1 if isinstance(images, Encoded) else _CHUNK
        waiting: deque[Future[list[_Read]]] = deque()
        pool = ThreadPoolExecutor(_THREADS)
        try:
            for first in range(0, len(images), group):
                waiting.append(pool.submit(self._read, images, range(len(images))[first : first + group], turns, cache))
                if len(waiting) > max(2 * _THREADS, self._batch_size // group):
                    yield from waiting.popleft().result()
            for future in waiting:
                yield from future.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _read(self, images: HostImages, positions: range, turns: int, cache: FeatureCache | None) -> list[_Read]:
        try:
            pictures = [picture(images, position, self.transform.detail) for position in positions]
        except InputError as error:
            return [(b"", InputError(str(error)))]  # Without its traceback, which holds the pixels read so far.
        keys = [FeatureCache.key(one, turns) for one in pictures]
        known = cache.get(keys) if cache else {}
        return [
            (key, known[key] if key in known else np.rot90(self.transform.cut(one), turns))
            for key, one in zip(keys, pictures, strict=True)
        ]

    def _encode(self, pixels: list[np.ndarray]) -> list[np.ndarray]:
        if not pixels:
            return []
        size, program, variables = self._batch_size, _program(self.network), self._prepared
        sharding = mesh.local_sharding("data")

        def start(first: int) -> Array:
            batch = np.stack([pixels[min(position, len(pixels) - 1)] for position in range(first, first + size)])
            return program(variables, jax.device_put(batch, sharding))

        outputs, others = [start(0)], range(size, len(pixels), size)  # The first goes alone, as it may compile.
        if self._threaded:
            with ThreadPoolExecutor(_THREADS) as pool:
                outputs += pool.map(lambda first: start(first).block_until_ready(), others)
        else:
            outputs += map(start, others)
        return [row for output in outputs for row in np.asarray(output)][: len(pixels)]

    @cached_property
    def _prepared(self) -> Any:
        variables = jax.device_put(self.variables, mesh.local_sharding())
        return jax.jit(self.network.prepared)(variables) if isinstance(self.network, Transformer) else variables


@lru_cache(maxsize=1)
def _code_hash() -> str:
    """Of the files that turn pixels into features, so that no edit of them is answered from the cache."""
    paths = [*sorted(Path(__file__).parent.glob("*.py")), Path(augment.__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@lru_cache(maxsize=8)
def _program(network: Network) -> Any:
    def encode(variables: Any, pixels: UInt8[Array, "n size size 3"]) -> Any:
        return network.apply(variables, pixels.astype(jnp.float32) / 255)

    convolutions = not isinstance(network, Transformer)
    return jax.jit(encode, compiler_options=cpu.compiler_options(convolutions) if mesh.on_cpu() else None)
