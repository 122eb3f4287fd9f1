"""BatchNorm and ReLU for training on XLA:CPU, each in as few passes over the maps as it can take.

XLA's own forms copy bfloat16 maps to float32 before each sum, and compute a residual chain again for every block. Here
barriers say what is stored. The passes run along whole rows of pixels, since 16 channels are too few to vectorise.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

from cil_jax.networks.convolution import Maps

Channels = Float[Array, "channels"]
Rows = Float[Array, "rows width*channels"]

EPSILON = 1e-5


@jax.custom_vjp
def batch_norm(maps: Maps, scale: Channels, bias: Channels) -> tuple[Maps, Channels, Channels]:
    """The normalised maps, and the batch's mean and variance. No gradient flows back through those two."""
    return _normalise(maps, scale, bias)[0]


def _normalise(maps: Maps, scale: Channels, bias: Channels) -> tuple[tuple[Maps, Channels, Channels], tuple]:
    # XLA sums bfloat16 in place only if nothing else reads the cast, so each use gets a name of its own.
    summed, squared, scaled, saved = optimization_barrier((maps,) * 4)
    mean = _mean(summed.astype(jnp.float32))
    variance = jnp.maximum(_mean(jnp.square(squared.astype(jnp.float32))) - jnp.square(mean), 0)
    precision = jax.lax.rsqrt(variance + EPSILON)
    gain = scale * precision
    normalised = _rows(scaled) * _along_rows(gain, maps) + _along_rows(bias - gain * mean, maps)
    return (normalised.astype(maps.dtype).reshape(maps.shape), mean, variance), (saved, mean, precision, gain)


def _normalise_backward(saved: tuple, cotangents: tuple[Maps, Channels, Channels]) -> tuple[Maps, Channels, Channels]:
    maps, mean, precision, gain = saved
    summed, multiplied, scaled, factor, maps = optimization_barrier((*[cotangents[0]] * 3, maps, maps))
    shift = _mean(summed.astype(jnp.float32))
    stretch = precision * (_mean(multiplied.astype(jnp.float32) * factor.astype(jnp.float32)) - mean * shift)
    # gain * (cotangent - shift - stretch * precision * (maps - mean)), with the terms of each channel collected.
    slope = -gain * stretch * precision
    gradient = _rows(scaled) * _along_rows(gain, maps) + _rows(maps) * _along_rows(slope, maps)
    gradient += _along_rows(-gain * shift - slope * mean, maps)
    pixels = maps.size // len(mean)
    return optimization_barrier(gradient.astype(maps.dtype)).reshape(maps.shape), pixels * stretch, pixels * shift


batch_norm.defvjp(_normalise, _normalise_backward)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def rectify(maps: Maps, shortcut: Maps | None, leak: float) -> Maps:
    """The leaky ReLU of the maps plus any shortcut. Its gradient reads the output, which is kept anyway."""
    total = _rows(maps) if shortcut is None else _rows(maps) + _rows(shortcut)
    rectified = jnp.maximum(total, leak * total if leak else 0)
    return optimization_barrier(rectified.astype(maps.dtype)).reshape(maps.shape)


def _rectify_forward(maps: Maps, shortcut: Maps | None, leak: float) -> tuple[Maps, tuple[Maps, tuple | None]]:
    output = rectify(maps, shortcut, leak)
    return output, (output, None if shortcut is None else ())


def _rectify_backward(leak: float, saved: tuple[Maps, tuple | None], cotangent: Maps) -> tuple[Maps, Maps | None]:
    output, shortcut = saved
    signs, values = optimization_barrier((output.ravel(), cotangent.ravel()))
    gradient = optimization_barrier(jnp.where(signs > 0, values, leak * values if leak else 0)).reshape(output.shape)
    return gradient, None if shortcut is None else gradient


rectify.defvjp(_rectify_forward, _rectify_backward)


def _mean(maps: Maps) -> Channels:
    return maps.mean((0, 1, 2))


def _rows(maps: Maps) -> Rows:
    count, height, width, channels = maps.shape
    return maps.reshape(count * height, width * channels).astype(jnp.float32)


def _along_rows(values: Channels, maps: Maps) -> Float[Array, "width*channels"]:
    return optimization_barrier(jnp.tile(values, maps.shape[2]))
