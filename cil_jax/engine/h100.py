"""Compiling for H100s on a machine that has none. It shows what the compiler makes, and nothing about time."""

import os

import jax
from jax.experimental import topologies

MEMORY = 84_942_979_072
# An H100 SXM's published properties, as XLA's GpuTargetConfigProto.
_DESCRIPTION = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 29 }
gpu_device_info {
  name: "NVIDIA H100 80GB HBM3"
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  driver_version: "13.0.0"  runtime_version: "12.9.0"  compile_time_toolkit_version: "12.9.0"
  dnn_version: "9.29.0"  cub_version: "3.1.2"
}
"""
_SKIP_CHECK = "JAX_SKIP_CUDA_CONSTRAINTS_CHECK"
_CACHE_THRESHOLD = "jax_persistent_cache_min_compile_time_secs"


def load_plugin() -> None:
    """Start JAX so that its CUDA plugin loads without a driver. It would otherwise ask for one, and give up."""
    skipped_before = _SKIP_CHECK in os.environ
    os.environ.setdefault(_SKIP_CHECK, "1")
    jax.devices()
    if not skipped_before:
        del os.environ[_SKIP_CHECK]


def usable_memory() -> int:
    """JAX takes three quarters of a GPU's memory, unless the environment gives it another share."""
    share = os.environ.get("XLA_CLIENT_MEM_FRACTION") or os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION") or 0.75
    return int(float(share) * MEMORY)


def devices(count: int, per_host: int = 8) -> tuple[jax.Device, ...]:
    """Devices that can be compiled for and not run on. There are none without the plugin."""
    topology = f"1x{-(-count // per_host)}x{min(count, per_host)}"
    try:
        found = topologies.get_topology_desc(platform="cuda", target_config=_DESCRIPTION, topology=topology)
    except NotImplementedError:  # What JAX raises for a platform that has no plugin.
        return ()
    return tuple(found.devices[:count])


def compiled(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Without autotuning, which needs a device. A real one may therefore fuse differently."""
    # Such a program cannot be loaded again, so it is kept out of the compilation cache.
    threshold = jax.config.values[_CACHE_THRESHOLD]
    jax.config.update(_CACHE_THRESHOLD, float("inf"))
    try:
        return lowered.compile({"xla_gpu_autotune_level": 0})
    finally:
        jax.config.update(_CACHE_THRESHOLD, threshold)
