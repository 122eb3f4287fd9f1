"""A ResNet's convolution and max-pool."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cil_jax.devices import products

Maps = Float[Array, "n height width channels"]
Kernel = Float[Array, "k k channels filters"]

LAYOUT = ("NHWC", "HWIO", "NHWC")


def convolve(maps: Maps, kernel: Kernel, stride: int) -> Maps:
    """Cross-correlate with an odd square kernel, padding each side by half of it as PyTorch does."""
    padding = [(len(kernel) // 2,) * 2] * 2
    with products.suited_to(maps.dtype):
        return jax.lax.conv_general_dilated(maps, kernel, (stride, stride), padding, dimension_numbers=LAYOUT)


def pool(maps: Maps) -> Maps:
    """The maximum of 3x3 windows at stride 2, padded by one pixel."""
    return nn.max_pool(maps, (3, 3), (2, 2), ((1, 1), (1, 1)))


def pool_on_cpu(maps: Maps) -> Maps:
    """`pool` from shifted slices. XLA:CPU's own gradient first builds an array of indices for each axis."""
    for axis in (2, 1):
        shape = maps.shape
        widths = [(0, shape[axis] % 2 * (at == axis)) for at in range(4)]
        pairs = jnp.pad(maps, widths, constant_values=-jnp.inf).reshape(*shape[:axis], -1, 2, *shape[axis + 1 :])
        middle, after = jnp.unstack(pairs, axis=axis + 1)
        shifts = [(1, -1, 0) if at == axis else (0, 0, 0) for at in range(4)]
        maps = jax.lax.pad(after, jnp.array(-jnp.inf, maps.dtype), shifts)
        for rival in (middle, after):  # The first of equals takes the whole gradient, as in `pool`.
            maps = jnp.where(rival > maps, rival, maps)
    return maps
