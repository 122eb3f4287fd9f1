"""A ResNet's one kind of layer: a convolution, BatchNorm, a shortcut and an activation."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from cil_jax.networks import convolution, eigen, normalisation, onednn
from cil_jax.networks.convolution import Kernel, Maps
from cil_jax.networks.normalisation import EPSILON, Channels

# By the library of kernels for which its gradients are written. `xla` leaves them to the compiler.
CONVOLUTIONS: dict[str, Callable[[Maps, Kernel, int], Maps]] = {
    "xla": convolution.convolve,
    "eigen": eigen.convolve,
    "onednn": onednn.convolve,
}
_MOMENTUM = 0.9


class BatchNorm(nn.Module):
    """With PyTorch's defaults, and the variables of Flax's."""

    width: int

    def setup(self) -> None:
        self.scale = self.param("scale", nn.initializers.ones, self.width)
        self.bias = self.param("bias", nn.initializers.zeros, self.width)
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, self.width)
        self.var = self.variable("batch_stats", "var", jnp.ones, self.width)

    def __call__(self, maps: Maps, library: str, axis_name: str | None) -> Maps:
        """Normalise by the batch's own statistics, and move the stored ones towards them."""
        if library == "onednn" and not axis_name:
            maps, mean, variance = normalisation.batch_norm(maps, self.scale, self.bias)
        else:
            values = maps.astype(jnp.float32)
            moments = values.mean((0, 1, 2)), jnp.square(values).mean((0, 1, 2))
            mean, square = jax.lax.pmean(moments, axis_name) if axis_name else moments
            variance = jnp.maximum(square - jnp.square(mean), 0)
            gain = self.scale * jax.lax.rsqrt(variance + EPSILON)
            # Subtracting the mean first would add a third sum over the maps to the gradient.
            maps = (values * gain + (self.bias - gain * mean)).astype(maps.dtype)
        if not self.is_initializing():
            self.mean.value = _MOMENTUM * self.mean.value + (1 - _MOMENTUM) * mean
            self.var.value = _MOMENTUM * self.var.value + (1 - _MOMENTUM) * variance
        return maps

    def stored(self) -> tuple[Channels, Channels]:
        """The gain and the offset that normalising by the stored statistics comes to."""
        gain = self.scale * jax.lax.rsqrt(self.var.value + EPSILON)
        return gain, self.bias - gain * self.mean.value


class ConvNorm(nn.Module):
    """A convolution without bias, then BatchNorm. With stored statistics, BatchNorm is folded into the kernel."""

    width: int
    size: int
    stride: int
    train: bool
    library: str
    axis_name: str | None
    stored_statistics: bool

    @nn.compact
    def __call__(self, maps: Maps) -> Maps:
        initialiser = nn.initializers.variance_scaling(2, "fan_out", "normal")
        kernel = self.param("kernel", initialiser, (self.size, self.size, maps.shape[-1], self.width))
        norm, convolve = BatchNorm(self.width, name="norm"), CONVOLUTIONS[self.library if self.train else "xla"]
        if self.train and not self.stored_statistics:
            return norm(convolve(maps, kernel.astype(maps.dtype), self.stride), self.library, self.axis_name)
        gain, offset = norm.stored()
        return convolve(maps, (gain * kernel).astype(maps.dtype), self.stride) + offset.astype(maps.dtype)


def rectify(maps: Maps, shortcut: Maps | None, leak: float) -> Maps:
    """The leaky ReLU of the maps plus any shortcut."""
    total = maps if shortcut is None else maps + shortcut
    total = total.astype(jnp.float32)  # Only in this form does XLA give the ReLU to oneDNN with its convolution.
    return (nn.leaky_relu(total, leak) if leak else nn.relu(total)).astype(maps.dtype)
