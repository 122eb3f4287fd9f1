"""Making float32 mean float32. Left alone, a GPU multiplies it as TF32, and a TPU as bfloat16."""

from contextlib import AbstractContextManager, nullcontext

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from cil_jax.devices import mesh


def exact() -> AbstractContextManager[None]:
    """Products and convolutions that are traced within the block keep every bit of their operands, on any platform."""
    return jax.default_matmul_precision("highest")


def suited_to(dtype: DTypeLike) -> AbstractContextManager[None]:
    """`exact`, for a network in float32. A CPU needs no telling."""
    return exact() if jnp.dtype(dtype) == jnp.float32 and not mesh.on_cpu() else nullcontext()
