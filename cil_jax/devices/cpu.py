"""What this CPU and this build of XLA can do, and the compiler options that make use of it."""

import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

# Left to itself XLA gives convolutions to YNNPACK, where Eigen and oneDNN are faster.
_EIGEN = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}
_ONEDNN = {"xla_cpu_use_onednn": True, "xla_cpu_experimental_onednn_custom_call": True}
_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
_INSTRUCTION_SETS_WITH_BFLOAT16 = ("AVX512_BF16", "AMX", "AMX_FP16")


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@functools.cache
def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 in hardware, and `XLA_FLAGS` lets XLA use that. Only Linux is asked."""
    limit = re.search(r"--xla_cpu_max_isa=(\w+)", os.environ.get("XLA_FLAGS", ""))
    if limit and limit[1].upper() not in _INSTRUCTION_SETS_WITH_BFLOAT16:
        return False
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()


@functools.cache
def has_onednn() -> bool:
    """Whether XLA hands convolutions to oneDNN when asked to. That depends on its version and on the platform."""
    on_cpu = jax.local_devices(backend="cpu")[0]
    maps, kernel = (jax.device_put(np.zeros(shape, np.float32), on_cpu) for shape in ((2, 8, 8, 8), (8, 8, 3, 3)))
    lowered = jax.jit(jax.lax.conv, static_argnums=(2, 3)).lower(maps, kernel, (1, 1), "SAME")
    return "__onednn" in (lowered.compile(_EIGEN | _ONEDNN).as_text() or "")


def compiler_options(convolutions: bool) -> dict[str, Any]:
    """For a program that runs a network. Without convolutions, its products are fastest where XLA puts them."""
    if not convolutions:
        return _WIDE_VECTORS
    return _EIGEN | _ONEDNN | _WIDE_VECTORS if has_onednn() else _EIGEN
