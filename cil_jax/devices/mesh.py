"""Data parallelism: `jax.jit` over a one-axis mesh of all devices."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from cil_jax.core.cache import cache_dir
from cil_jax.core.types import PyTree
from cil_jax.devices import cpu, open_files
from cil_jax.devices.allocator import keep_freed_memory

# From what users say to what JAX lowers for.
PLATFORMS = {"cpu": "cpu", "gpu": "cuda", "tpu": "tpu"}


class Program(Protocol):
    """A jitted function."""

    def __call__(self, *args: PyTree, **kwargs: PyTree) -> PyTree: ...
    def trace(self, *args: PyTree, **kwargs: PyTree) -> jax.stages.Traced: ...
    def lower(self, *args: PyTree, **kwargs: PyTree) -> jax.stages.Lowered: ...
    def eval_shape(self, *args: PyTree, **kwargs: PyTree) -> PyTree: ...


class Target(NamedTuple):
    """Hardware that need not be at hand.

    Attributes:
        described: Its devices, if a compiler for them is installed.
        memory: The bytes that JAX may use on each, if known.
    """

    platform: str
    devices: int
    described: tuple[jax.Device, ...] = ()
    memory: int | None = None


_target: ContextVar[Target | None] = ContextVar("target", default=None)


def prepare() -> None:
    """Process-wide settings for a run: glibc's allocator, the limit of open files, and the compilation cache.

    Call it before JAX starts, and again once several processes have connected.
    """
    # Asking JAX for its devices would start its threads, and they must find the allocator already set.
    has_accelerator = entry_points(group="jax_plugins") or find_spec("libtpu")
    if not has_accelerator or jax.config.values["jax_platforms"] == "cpu":
        keep_freed_memory()
    open_files.raise_limit()
    own = str(cache_dir() / "xla")
    if jax.config.values["jax_compilation_cache_dir"] in (None, own):
        # GPU processes divide the autotuning of each program, and wait a day for one another's results. Only the first
        # writes the cache, so on its next start it alone would find the program there, and skip its part.
        on_gpu_hosts = jax.distributed.is_initialized() and jax.default_backend() == "gpu" and jax.process_count() > 1
        jax.config.update("jax_compilation_cache_dir", None if on_gpu_hosts else own)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        # A cache that is read-only or damaged only costs time, and JAX would warn once for every program.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def on_cpu() -> bool:
    """Whether there is no accelerator."""
    return (target.platform if (target := _target.get()) else jax.default_backend()) == "cpu"


def device_count() -> int:
    """The devices of all processes together."""
    return data_mesh().size


def memory() -> int | None:
    """The bytes that JAX may use on one device. A CPU has no such limit."""
    if target := _target.get():
        return target.memory
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def data_mesh() -> Mesh | AbstractMesh:
    """All devices on the axis `data`. With explicit axes, JAX's default, indexing by a sharded array raises."""
    if not (target := _target.get()):
        return _real_mesh()
    if target.described:
        return mesh_of(target.described)
    return AbstractMesh((target.devices,), ("data",), (AxisType.Auto,))


def grouped_mesh(groups: int) -> Mesh | AbstractMesh:
    """The devices in the same order, as `groups` rows on the axis `runs`."""
    whole, names, types = data_mesh(), ("runs", "data"), (AxisType.Auto,) * 2
    if isinstance(whole, Mesh):
        return Mesh(whole.devices.reshape(groups, -1), names, types)
    return AbstractMesh((groups, whole.size // groups), names, types)


def mesh_of(devices: Sequence[jax.Device]) -> Mesh:
    """The devices slice by slice, each slice in the order of its fast links. Every GPU host is a slice."""
    slices = defaultdict(list)
    for device in devices:
        slices[getattr(device, "slice_index", 0)].append(device)  # JAX gives it only on some platforms.
    # `jax.make_mesh` refuses more than one slice.
    rings = [jax.make_mesh((len(own),), ("data",), (AxisType.Auto,), devices=own) for _, own in sorted(slices.items())]
    return Mesh(np.concatenate([ring.devices for ring in rings]), ("data",), (AxisType.Auto,))


@functools.cache
def _real_mesh() -> Mesh:
    return mesh_of(jax.devices())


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


def lower(program: jax.stages.Traced) -> jax.stages.Lowered:
    """For the platform at hand, or the imagined one."""
    target = _target.get()
    return program.lower(lowering_platforms=(PLATFORMS[target.platform],) if target else None)


def replicated() -> NamedSharding:
    """A whole copy on every device."""
    return NamedSharding(data_mesh(), PartitionSpec())


def local_sharding(*axes: str) -> NamedSharding:
    """Over this host's devices alone: whole copies, or split along the first axis if given `"data"`."""
    return NamedSharding(Mesh(jax.local_devices(), ("data",), (AxisType.Auto,)), PartitionSpec(*axes))


def replicate[Tree](tree: Tree, sharding: jax.sharding.Sharding | None = None) -> Tree:
    """Put a whole copy of each array on every device. A `sharding` says the same of another mesh."""
    sharding = sharding or NamedSharding(_real_mesh(), PartitionSpec())
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)

    # `device_put` would first send every process's copy to every other, to compare them.
    def put(leaf: jax.Array) -> jax.Array:
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return leaf
        if jax.dtypes.issubdtype(jax.numpy.result_type(leaf), jax.dtypes.prng_key):
            return jax.random.wrap_key_data(put(jax.random.key_data(leaf)))
        return jax.make_array_from_callback(np.shape(leaf), sharding, np.asarray(leaf).__getitem__)

    return jax.tree.map(put, tree)


def to_host[Tree](tree: Tree) -> Tree:
    """The arrays as NumPy's, in every process, wherever their parts are. All must call it at the same point."""
    return jax.device_get(_gathering()(tree) if jax.process_count() > 1 else tree)


@functools.cache
def _gathering() -> Program:
    return jit(lambda tree: tree)


def abstract(tree: PyTree) -> PyTree:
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
    """Split the first axis over the run's devices, inside a jitted function."""
    placed = jax.sharding.get_abstract_mesh().manual_axes  # Not empty inside a `Placement`.
    if "data" in placed:
        return array
    return jax.lax.with_sharding_constraint(array, PartitionSpec("data") if placed else batch_sharding())


def jit(function: Callable[..., Any], convolutional: bool = False, **options: Any) -> Program:
    """`jax.jit` with results on every device, and the compiler options that suit the work and the platform."""
    compiler_options = cpu.compiler_options(convolutions=True) if convolutional and on_cpu() else None
    options.setdefault("out_shardings", replicated())
    return jax.jit(function, compiler_options=compiler_options, **options)
