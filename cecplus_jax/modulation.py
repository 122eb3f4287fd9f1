"""A ResNet whose channels are gated by a small network, as in MetaFSCIL's bi-directional guided modulation."""

from collections.abc import Callable
from dataclasses import fields, replace

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from cil_jax.core.types import PyTree
from cil_jax.data.augment import Images
from cil_jax.networks.convolution import Kernel, Maps
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.networks.resnet import Architecture, ResNet


def first_gates(key: PRNGKeyArray, architecture: Architecture) -> PyTree:
    """Two layers for each group. The second is zeros, so every gate starts at 1."""
    return {
        f"group{group}": {
            "hidden": jax.nn.initializers.he_normal()(jax.random.fold_in(key, group), (2 * width, width // 2)),
            "output": jnp.zeros((width // 2, width)),
        }
        for group, width in enumerate(architecture.widths)
    }


def gate(layers: PyTree, activity: Float[Array, "n channels"], kernel: Kernel) -> Float[Array, "n channels"]:
    """A factor from 0 to 2 for each channel, from its mean activity on the image and its filter's length."""
    lengths = jnp.sqrt(jnp.square(kernel).sum((0, 1, 2)) + 1e-12)
    guides = jnp.concatenate([activity, jnp.broadcast_to(lengths, activity.shape)], 1)
    return 2 * jax.nn.sigmoid(jax.nn.relu(guides @ layers["hidden"]) @ layers["output"])


class ModulatedResNet(ResNet):
    """Each group's output is gated. The gates' weights are the collection `gates`, so training `params` holds them."""

    @nn.compact
    def __call__(
        self, images: Images, train: bool = False, before_group: Callable[[int, Maps], Maps] | None = None
    ) -> Features:
        shape = self.architecture

        def factors(group: int, activity: Features) -> Features:
            layers = self.variable(
                "gates", f"group{group}", lambda: first_gates(self.make_rng(), shape)[f"group{group}"]
            )
            last = f"group{group}_block{shape.blocks[group] - 1}_conv{len(shape.kernels) - 1}"
            return gate(layers.value, activity, self.variables["params"][last]["kernel"])

        def gated(group: int, maps: Maps) -> Maps:
            if group:
                maps *= factors(group - 1, maps.mean((1, 2), dtype=jnp.float32))[:, None, None].astype(maps.dtype)
            return before_group(group, maps) if before_group else maps

        features = super().__call__(images, train, gated)
        return features * factors(len(shape.widths) - 1, features)


def modulated(encoder: Encoder) -> Encoder:
    """The encoder with gates in its ResNet."""
    attributes = {field.name: vars(encoder.network)[field.name] for field in fields(ResNet) if field.name != "parent"}
    return replace(encoder, network=ModulatedResNet(**attributes))
