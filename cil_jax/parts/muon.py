"""Muon (Jordan et al., 2024) for convolution kernels that BatchNorm follows."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

Kernel = Float[Array, "k k channels filters"]

_NEWTON_SCHULZ_STEPS = 3


def turned(kernel: Kernel, direction: Kernel, angle: Float[Array, ""]) -> Kernel:
    """Step against the nearest orthogonal matrix to `direction`, by `angle` times the kernel's length.

    BatchNorm makes that length meaningless, so it is kept, and no weight decay is needed.
    """
    matrix = direction.reshape(-1, direction.shape[-1])
    muon = optax.contrib.scale_by_muon(ns_steps=_NEWTON_SCHULZ_STEPS, beta=0.0, nesterov=False)
    step, _ = muon.update(matrix, muon.init(matrix))
    length = _length(kernel)
    moved = kernel - angle * length / _length(step) * jnp.reshape(step, kernel.shape)
    return moved * (length / _length(moved))


def _length(array: Array) -> Float[Array, ""]:
    return jnp.sqrt(jnp.square(array).sum()).clip(1e-12)
