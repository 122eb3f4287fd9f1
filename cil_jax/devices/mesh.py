"""Data parallelism: `jax.jit` over a one-axis mesh of all devices."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from cil_jax.core.cache import cache_dir
from cil_jax.devices import cpu
from cil_jax.devices.allocator import keep_freed_memory

Tree = TypeVar("Tree")


class Target(NamedTuple):
    """Hardware that need not be at hand.

    Attributes:
        described: Its devices, if a compiler for them is installed.
    """

    platform: str
    devices: int
    described: tuple[Any, ...] = ()


_target: ContextVar[Target | None] = ContextVar("target", default=None)


def prepare() -> None:
    """Process-wide settings for a run: the compilation cache, and glibc's allocator. Call before JAX starts."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        # A cache that is read-only or damaged only costs time, and JAX would warn once for every program.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    # Asking JAX for its devices would start its threads, and they must find the allocator already set.
    has_accelerator = entry_points(group="jax_plugins") or find_spec("libtpu")
    if not has_accelerator or jax.config.values["jax_platforms"] == "cpu":
        keep_freed_memory()


def on_cpu() -> bool:
    """Whether there is no accelerator."""
    return (target.platform if (target := _target.get()) else jax.default_backend()) == "cpu"


def device_count() -> int:
    """The devices of all processes together."""
    return data_mesh().size


def data_mesh() -> Any:
    """All devices on the axis `data`. With explicit axes, JAX's default, indexing by a sharded array raises."""
    if not (target := _target.get()):
        return _real_mesh()
    if target.described:
        return Mesh(np.array(target.described), ("data",), (AxisType.Auto,))
    return AbstractMesh((target.devices,), ("data",), (AxisType.Auto,))


@functools.cache
def _real_mesh() -> Mesh:
    return jax.make_mesh((jax.device_count(),), ("data",), axis_types=(AxisType.Auto,))


@contextmanager
def imagining(target: Target) -> Iterator[None]:
    """Within the block programs are built for other hardware. They cannot be run."""
    token = _target.set(target)
    try:
        yield
    finally:
        _target.reset(token)


def is_imagined() -> bool:
    """Whether this is a dry run."""
    return _target.get() is not None


def replicated() -> NamedSharding:
    """A whole copy on every device."""
    return NamedSharding(data_mesh(), PartitionSpec())


def local_sharding(*axes: str) -> NamedSharding:
    """Over this host's devices alone: whole copies, or split along the first axis if given `"data"`."""
    return NamedSharding(Mesh(jax.local_devices(), ("data",), (AxisType.Auto,)), PartitionSpec(*axes))


def replicate(tree: Tree) -> Tree:
    """Put a whole copy of each array on every device."""
    sharding = NamedSharding(_real_mesh(), PartitionSpec())
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)

    # `device_put` would first send every process's copy to every other, to compare them.
    def put(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return leaf
        if jax.dtypes.issubdtype(jax.numpy.result_type(leaf), jax.dtypes.prng_key):
            return jax.random.wrap_key_data(put(jax.random.key_data(leaf)))
        return jax.make_array_from_callback(np.shape(leaf), sharding, np.asarray(leaf).__getitem__)

    return jax.tree.map(put, tree)


def abstract(tree: Any) -> Any:
    """The shapes and types of a pytree's arrays, as whole copies on every device."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), jax.numpy.result_type(leaf), sharding=replicated()), tree
    )


def batch_sharding() -> NamedSharding:
    """The first axis split over all devices."""
    return NamedSharding(data_mesh(), PartitionSpec("data"))


def local_rows(size: int) -> np.ndarray:
    """The rows of a global batch that go to this host's devices."""
    shares = batch_sharding().addressable_devices_indices_map((size,)).values()
    return np.unique([np.arange(size)[share] for share in shares])


def shard_batch(array: jax.Array) -> jax.Array:
    """Split the first axis over the devices, inside a jitted function."""
    return jax.lax.with_sharding_constraint(array, batch_sharding())


def jit(function: Callable[..., Any], convolutional: bool = False, **options: Any) -> Any:
    """`jax.jit` with results on every device, and the compiler options that suit the work and the platform."""
    compiler_options = cpu.compiler_options(convolutions=True) if convolutional and on_cpu() else None
    return jax.jit(function, out_shardings=replicated(), compiler_options=compiler_options, **options)
