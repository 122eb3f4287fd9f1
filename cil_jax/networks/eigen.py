"""A convolution whose gradient is fast on one CPU device, where XLA has Eigen's kernels and not oneDNN's.

XLA computes a kernel's gradient as a convolution over the batch axis, after transposing both activations. That costs
more than the rest of the training step. Here it is a matrix product in the activations' own layout, over a few images
at a time so that the operands stay in cache.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cil_jax.networks import convolution
from cil_jax.networks.convolution import Kernel, Maps

_PIXELS_PER_PRODUCT = 4096


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(maps: Maps, kernel: Kernel, stride: int) -> Maps:
    """`convolution.convolve`, with the same values and gradients."""
    return convolution.convolve(maps, kernel, stride)


def _forward(maps: Maps, kernel: Kernel, stride: int) -> tuple[Maps, tuple[Maps, Kernel]]:
    return convolution.convolve(maps, kernel, stride), (maps, kernel)


def _backward(stride: int, saved: tuple[Maps, Kernel], cotangent: Maps) -> tuple[Maps, Kernel]:
    maps, kernel = saved
    (maps_gradient,) = jax.linear_transpose(lambda maps: convolution.convolve(maps, kernel, stride), maps)(cotangent)
    count, height, width, _ = cotangent.shape
    most = max(_PIXELS_PER_PRODUCT // (height * width), 1)
    group = max(size for size in range(1, most + 1) if count % size == 0)
    groups = [array.reshape(-1, group, *array.shape[1:]) for array in (maps, cotangent)]

    def add(total: Kernel, pair: list[Maps]) -> tuple[Kernel, None]:
        return total + _kernel_gradient(pair[0], pair[1], len(kernel), stride), None

    return maps_gradient, jax.lax.scan(add, jnp.zeros(kernel.shape, jnp.float32), groups)[0].astype(kernel.dtype)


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


convolve.defvjp(_forward, _backward)
