"""Muon (Jordan et al., 2024) for convolution kernels that BatchNorm follows."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from cil_jax.core.types import PyTree

Kernel = Float[Array, "k k channels filters"]

_NEWTON_SCHULZ_STEPS = 3
_SHORTEST = 0.1


def muon(
    learning_rate: float, muon_rate: float, momentum: float, nesterov: bool, weight_decay: float
) -> optax.GradientTransformation:
    """SGD in which each convolution kernel is `turned` by `muon_rate`. A kernel of zeros has no length to turn."""

    def step(direction: Array, weights: Array) -> Array:
        plain = -learning_rate * direction
        if weights.ndim != 4:
            return plain
        return jnp.where(_length(weights) > _SHORTEST, turned(weights, direction, muon_rate) - weights, plain)

    def steps(directions: PyTree, params: PyTree) -> PyTree:
        return jax.tree.map(step, directions, params)

    return optax.chain(optax.add_decayed_weights(weight_decay), optax.trace(momentum, nesterov), optax.stateless(steps))


def turned(kernel: Kernel, direction: Kernel, angle: float) -> Kernel:
    """Step against the nearest orthogonal matrix to `direction`, by `angle` times the kernel's length.

    BatchNorm makes that length meaningless, so it is kept, and no weight decay is needed.
    """
    matrix = direction.reshape(-1, direction.shape[-1])
    orthogonalise = optax.contrib.scale_by_muon(ns_steps=_NEWTON_SCHULZ_STEPS, beta=0.0, nesterov=False)
    step, _ = orthogonalise.update(matrix, orthogonalise.init(matrix))
    length = _length(kernel)
    moved = kernel - angle * length / _length(step) * jnp.reshape(step, kernel.shape)
    return moved * (length / _length(moved))


def _length(array: Array) -> Float[Array, ""]:
    return jnp.sqrt(jnp.square(array).sum()).clip(1e-12)
