"""Matrix products in 8-bit integers, for a frozen encoder on a CPU.

Each column of the weights and each row of the inputs has a step size of its own. So nothing is calibrated, and an
image's features do not depend on the rest of its batch.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

_LARGEST = 127
_SMALLEST_STEP = 1e-20


class Quantised(NamedTuple):
    """A weight matrix that is about `levels * steps`. `sums` are the sums of that product's columns."""

    levels: Int8[Array, "*stack inputs outputs"]
    steps: Float[Array, "*stack 1 outputs"]
    sums: Float[Array, "*stack 1 outputs"]


def quantised(weights: Float[Array, "*stack inputs outputs"]) -> Quantised:
    """Round each column to 255 levels around 0."""
    steps = jnp.abs(weights).max(-2, keepdims=True) / _LARGEST + _SMALLEST_STEP
    levels = jnp.rint(weights / steps)
    return Quantised(levels.astype(jnp.int8), steps, levels.sum(-2, keepdims=True) * steps)


def product(
    inputs: Float[Array, "*n inputs"], weights: Quantised, low: float | Float[Array, "*n 1"], high: Float[Array, "*n 1"]
) -> Float[Array, "*n outputs"]:
    """About `inputs @ weights`, for rows whose values lie between `low` and `high`."""
    low, high = jnp.minimum(low, 0), jnp.maximum(high, 0)
    step = (high - low) / (2 * _LARGEST - 2) + _SMALLEST_STEP  # With room for the two roundings below.
    # The middle of the range is a whole number of steps, so that 0, the most common input, is exact.
    middle = jnp.rint((high + low) / (2 * step))
    levels = (jnp.rint(inputs * (1 / step)) - middle).astype(jnp.int8)
    whole = jnp.matmul(levels, weights.levels, preferred_element_type=jnp.int32)
    return step * (whole * weights.steps + middle * weights.sums)
