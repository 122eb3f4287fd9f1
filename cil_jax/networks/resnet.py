"""ResNet-12, -18, -20, -32 and -50 from one definition."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cil_jax.networks import layers, normalisation
from cil_jax.networks.convolution import Maps, pool, pool_on_cpu

# ImageNet's channel statistics, which pretrained weights expect.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


@dataclass(frozen=True)
class Architecture:
    """The shape of a ResNet.

    Attributes:
        blocks: Residual blocks in each group.
        widths: Output channels of each group.
        kernels: Kernel size of each convolution in a block.
        stem_width: Channels of the first convolution. 0 leaves it out.
        squeeze: How many times narrower a block is inside than at its output.
        pooled: Halve the maps by max-pooling after each block and use leaky ReLU, as few-shot work's ResNet-12 does.
        stride: Of the first group. Later groups halve the maps.
    """

    blocks: tuple[int, ...]
    widths: tuple[int, ...]
    kernels: tuple[int, ...] = (3, 3)
    stem_width: int = 64
    squeeze: int = 1
    pooled: bool = False
    stride: int = 1


ARCHITECTURES = {
    "resnet8": Architecture((1, 1, 1), (16, 32, 64), stem_width=16),
    # The arithmetic of ResNet-20, spent on four times the channels at half the size.
    "resnet8_wide": Architecture((1, 1, 1), (64, 128, 256), stem_width=32, stride=2),
    "resnet12": Architecture((1, 1, 1, 1), (64, 160, 320, 640), (3, 3, 3), stem_width=0, pooled=True),
    "resnet14_wide": Architecture((2, 2, 2), (96, 192, 384), stem_width=48, stride=2),
    "resnet18": Architecture((2, 2, 2, 2), (64, 128, 256, 512)),
    "resnet20": Architecture((3, 3, 3), (16, 32, 64), stem_width=16),
    "resnet32": Architecture((5, 5, 5), (16, 32, 64), stem_width=16),
    "resnet50": Architecture((3, 4, 6, 3), (256, 512, 1024, 2048), (1, 3, 1), squeeze=4),
}
STEMS = ("cifar", "imagenet")


class ResNet(nn.Module):
    """Images in [0, 1] to float32 features, averaged over positions. Shortcuts that change shape are projections.

    Attributes:
        stem: `cifar` is one 3x3 convolution. `imagenet` is a strided 7x7 one and a max-pool.
        final_relu: Whether the last block ends in its activation.
        mirror: Outside training, average the features of each image and its mirror image.
        stored_statistics: Use the stored BatchNorm statistics in training too.
        all_groups: A feature is every group's output, averaged over its upper and over its lower half.
        all_turns: A feature is those of the image's four rotations, side by side.
        power: Each feature's size is raised to this.
        dtype: The type of activations. Parameters and statistics are float32.
        library: Whose kernels the layers are written for: `xla`, or on a CPU `eigen` or `onednn`. Values are the same.
        axis_name: The `jax.pmap` axis over which to share BatchNorm statistics. `jax.jit` needs none.
    """

    architecture: Architecture
    stem: str = "cifar"
    final_relu: bool = True
    dtype: DTypeLike = jnp.float32
    library: str = "xla"
    axis_name: str | None = None
    mirror: bool = False
    stored_statistics: bool = False
    all_groups: bool = False
    all_turns: bool = False
    power: float = 1.0

    @property
    def width(self) -> int:
        """The length of a feature vector."""
        one = 2 * sum(self.architecture.widths) if self.all_groups else self.architecture.widths[-1]
        return 4 * one if self.all_turns else one

    @nn.compact
    def __call__(
        self,
        images: Float[Array, "n height width 3"],
        train: bool = False,
        before_group: Callable[[int, Maps], Maps] | None = None,
    ) -> Float[Array, "n features"]:
        """Each group's maps before their activation are sown as `maps`.

        Args:
            before_group: From a group's number and the maps that it is about to get, to those that it gets.
        """
        shape = self.architecture
        layer = partial(
            layers.ConvNorm,
            train=train,
            library=self.library,
            axis_name=self.axis_name,
            stored_statistics=self.stored_statistics,
        )
        rectify = normalisation.rectify if train and self.library == "onednn" else layers.rectify
        leak = 0.1 if shape.pooled else 0

        if mirrored := self.mirror and not train:
            images = jnp.stack([images, images[:, :, ::-1]], 1).reshape(-1, *images.shape[1:])
        if self.all_turns:
            images = jnp.stack([jnp.rot90(images, k, (1, 2)) for k in range(4)], 1).reshape(-1, *images.shape[1:])
        maps = ((images - MEAN) / STD).astype(self.dtype)
        if self.stem == "imagenet":
            maps = rectify(layer(shape.stem_width or shape.widths[0], 7, 2, name="stem")(maps), None, leak)
            maps = pool(maps) if self.library == "xla" else pool_on_cpu(maps)
        elif shape.stem_width:
            maps = rectify(layer(shape.stem_width, 3, 1, name="stem")(maps), None, leak)

        blocks = [(group, block) for group, count in enumerate(shape.blocks) for block in range(count)]
        halves = []
        for group, block in blocks:
            name, width = f"group{group}_block{block}", shape.widths[group]
            stride = 1 if block or shape.pooled else 2 if group else shape.stride
            if before_group and not block:
                maps = before_group(group, maps)
            branch = maps
            for depth, size in enumerate(shape.kernels):
                last = depth == len(shape.kernels) - 1
                channels = width if last else width // shape.squeeze
                step = stride if depth == shape.kernels.index(3) else 1
                branch = layer(channels, size, step, name=f"{name}_conv{depth}")(branch)
                branch = branch if last else rectify(branch, None, leak)
            if stride > 1 or maps.shape[-1] != width:
                maps = layer(width, 1, stride, name=f"{name}_shortcut")(maps)
            if ends_group := block == shape.blocks[group] - 1:
                self.sow("intermediates", "maps", maps + branch)
            rectified = self.final_relu or (group, block) != blocks[-1]
            maps = rectify(branch, maps, leak) if rectified else maps + branch
            if shape.pooled and maps.shape[1] > 1:
                maps = nn.max_pool(maps, (2, 2), (2, 2))
            if ends_group and self.all_groups:
                rows = -(-maps.shape[1] // 2)
                halves += [maps[:, :rows], maps[:, -rows:]]
        means = [part.mean((1, 2), dtype=jnp.float32) for part in halves or [maps]]
        features = jnp.concatenate(means, 1).reshape(-1, self.width)
        if mirrored:
            features = features.reshape(-1, 2, self.width).mean(1)
        return features if self.power == 1 else jnp.sign(features) * jnp.abs(features) ** self.power


ResNet8 = partial(ResNet, ARCHITECTURES["resnet8"])
ResNet12 = partial(ResNet, ARCHITECTURES["resnet12"])
ResNet18 = partial(ResNet, ARCHITECTURES["resnet18"], stem="imagenet")
ResNet20 = partial(ResNet, ARCHITECTURES["resnet20"])
ResNet32 = partial(ResNet, ARCHITECTURES["resnet32"])
ResNet50 = partial(ResNet, ARCHITECTURES["resnet50"], stem="imagenet")
