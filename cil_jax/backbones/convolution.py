"""A convolution and a max-pool whose gradients are fast on XLA:CPU.

XLA computes a kernel's gradient as a convolution over the batch axis, after transposing both activations. On CPU
that costs more than the rest of the training step. Here it is a matrix product in the activations' own layout,
over a few images at a time so that the operands stay in cache.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Maps = Float[Array, "n height width channels"]
Kernel = Float[Array, "k k channels filters"]

_PIXELS_PER_PRODUCT = 4096


def convolve(maps: Maps, kernel: Kernel, stride: int) -> Maps:
    """Cross-correlate with an odd square kernel, padding each side by half of it as PyTorch does."""
    padding = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        maps, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve_on_cpu(maps: Maps, kernel: Kernel, stride: int) -> Maps:
    """`convolve`, with the same values and gradients."""
    return convolve(maps, kernel, stride)


def _forward(maps: Maps, kernel: Kernel, stride: int) -> tuple[Maps, tuple[Maps, Kernel]]:
    return convolve(maps, kernel, stride), (maps, kernel)


def _backward(stride: int, saved: tuple[Maps, Kernel], cotangent: Maps) -> tuple[Maps, Kernel]:
    maps, kernel = saved
    (maps_gradient,) = jax.linear_transpose(lambda maps: convolve(maps, kernel, stride), maps)(cotangent)
    count, height, width, _ = cotangent.shape
    most = max(_PIXELS_PER_PRODUCT // (height * width), 1)
    group = max(size for size in range(1, most + 1) if count % size == 0)
    groups = [array.reshape(-1, group, *array.shape[1:]) for array in (maps, cotangent)]

    def add(total: Kernel, pair: list[Maps]) -> tuple[Kernel, None]:
        return total + _kernel_gradient(pair[0], pair[1], len(kernel), stride), None

    return maps_gradient, jax.lax.scan(add, jnp.zeros_like(kernel), groups)[0]


def _kernel_gradient(maps: Maps, cotangent: Maps, size: int, stride: int) -> Kernel:
    _, height, width, channels = maps.shape
    half, none, taps = (size // 2,) * 2, (0, 0), range(size)
    if stride > 1:
        padded = jnp.pad(maps, (none, half, half, none))
        patches = [padded[:, i : i + height : stride, j : j + width : stride] for i in taps for j in taps]
        return _product(patches, [cotangent]).reshape(size, size, channels, -1)
    # Shifting one operand across and the other down copies each k times, where patches would copy one k * k times.
    wide, tall = jnp.pad(maps, (none, none, half, none)), jnp.pad(cotangent, (none, half, none, none))
    product = _product([wide[:, :, j : j + width] for j in taps], [tall[:, i : i + height] for i in reversed(taps)])
    return product.reshape(size, channels, size, -1).transpose(2, 0, 1, 3)


def _product(left: list[Maps], right: list[Maps]) -> Float[Array, "left right"]:
    operands = [jnp.concatenate(parts, -1) for parts in (left, right)]
    return jnp.einsum("pl,pr->lr", *(operand.reshape(-1, operand.shape[-1]) for operand in operands))


convolve_on_cpu.defvjp(_forward, _backward)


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
