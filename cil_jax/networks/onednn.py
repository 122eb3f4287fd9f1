"""A convolution whose two gradients are forward convolutions too, because XLA:CPU gives oneDNN no other kind."""

from functools import partial

import jax
import jax.numpy as jnp

from cil_jax.networks import convolution
from cil_jax.networks.convolution import LAYOUT, Kernel, Maps


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(maps: Maps, kernel: Kernel, stride: int) -> Maps:
    """`convolution.convolve`, with the same values and gradients."""
    return convolution.convolve(maps, kernel, stride)


def _forward(maps: Maps, kernel: Kernel, stride: int) -> tuple[Maps, tuple[Maps, Kernel]]:
    # The barrier keeps XLA from merging a later cast into the convolution, which would then leave oneDNN.
    return jax.lax.optimization_barrier(convolution.convolve(maps, kernel, stride)), (maps, kernel)


def _backward(stride: int, saved: tuple[Maps, Kernel], cotangent: Maps) -> tuple[Maps, Kernel]:
    maps, kernel = saved
    _, height, width, _ = maps.shape
    maps_gradient = _maps_gradient(cotangent, kernel, stride)[:, :height, :width]
    return maps_gradient, _kernel_gradient(maps, cotangent, len(kernel), stride)


convolve.defvjp(_forward, _backward)


def _maps_gradient(cotangent: Maps, kernel: Kernel, stride: int) -> Maps:
    """Convolve the cotangent with the flipped kernel.

    At stride 2, each pixel of a 2x2 block of the input met its own quarter of the kernel's taps. One convolution with
    four times the channels gives all four pixels, which are then interleaved.
    """
    size, _, channels, filters = kernel.shape
    count, height, width, _ = cotangent.shape
    half = size // 2
    before, after = half // stride, -(-half // stride)  # The cotangent's neighbours that reach a block.
    taps = before + 1 + after

    missing = (stride * after - half, stride - 1 - half % stride)
    padded = jnp.pad(kernel, (missing, missing, (0, 0), (0, 0)))
    flipped = padded.reshape(taps, stride, taps, stride, channels, filters)[::-1, :, ::-1]
    flipped = flipped.transpose(0, 2, 5, 1, 3, 4).reshape(taps, taps, filters, stride * stride * channels)
    flipped = jax.lax.optimization_barrier(flipped)  # XLA keeps a convolution from oneDNN if it sees the flip.

    blocks = jax.lax.conv_general_dilated(cotangent, flipped, (1, 1), [(before, after)] * 2, dimension_numbers=LAYOUT)
    blocks = blocks.reshape(count, height, width, stride, stride * channels)
    return blocks.swapaxes(2, 3).reshape(count, stride * height, stride * width, channels)


def _kernel_gradient(maps: Maps, cotangent: Maps, size: int, stride: int) -> Kernel:
    """Slide the cotangent over the maps, with the batch as the channels that are summed over.

    The maps' own channels lie side by side along a row, so a step of one pixel is a dilation by `channels`. That makes
    the output's rows long, which oneDNN needs to be fast.
    """
    count, height, width, channels = maps.shape
    if size == 1:
        return jnp.einsum("nhwc,nhwf->cf", maps[:, ::stride, ::stride], cotangent)[None, None]
    maps, cotangent = jax.lax.optimization_barrier((maps, cotangent))  # A transpose is slow if fused with a reshape.
    image = maps.transpose(1, 2, 3, 0).reshape(1, height, width * channels, count)
    half = size // 2
    below, right = half - (height - 1) % stride, half - (width - 1) % stride
    gradient = jax.lax.conv_general_dilated(
        image,
        cotangent.transpose(1, 2, 0, 3),
        window_strides=(1, 1),
        padding=[(half, below), (half * channels, right * channels)],
        rhs_dilation=(stride, stride * channels),
        dimension_numbers=LAYOUT,
    )
    return jax.lax.optimization_barrier(gradient).reshape(size, size, channels, -1)
