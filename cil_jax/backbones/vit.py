"""The vision transformer (Dosovitskiy et al., 2021), as ViT-B/16 and DINOv2 use it."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Tokens = Float[Array, "n tokens width"]
Block = dict[str, Array]


class Transformer(nn.Module):
    """Images in [0, 1] to the float32 class token after the last LayerNorm.

    The blocks' weights are stacked, so that a block compiles once. DINOv2's LayerScale is folded into them on loading.

    Attributes:
        width: The length of a token, and of a feature vector.
        hidden: The width of a block's MLP.
        mean: With `std`, the channel statistics that the weights expect.
    """

    width: int
    depth: int
    heads: int
    hidden: int
    patch: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: Float[Array, "n size size 3"], train: bool = False) -> Float[Array, "n features"]:
        width, patch, side = self.width, self.patch, images.shape[1] // self.patch

        def weights(name: str, *shape: int) -> Array:
            return self.param(name, nn.initializers.normal(0.02), shape).astype(self.dtype)

        images = ((images - jnp.array(self.mean)) / jnp.array(self.std)).astype(self.dtype)
        patches = images.reshape(-1, side, patch, side, patch, 3).swapaxes(2, 3).reshape(-1, side**2, 3 * patch**2)
        tokens = patches @ weights("patch_kernel", 3 * patch**2, width)
        # Row 0 holds the class token and the others the patch bias, each with its position embedding added.
        tokens = jnp.pad(tokens, ((0, 0), (1, 0), (0, 0))) + weights("positions", 1 + side**2, width)

        sizes = {"norm1": (), "norm2": (), "qkv": (3 * width,), "out": (width,), "up": (self.hidden,)}
        shapes = {name: (width, *size) for name, size in sizes.items()} | {"down": (self.hidden, width)}
        blocks = {name: weights(name, self.depth, *shape) for name, shape in shapes.items()}
        blocks |= {f"{name}_bias": weights(f"{name}_bias", self.depth, shape[-1]) for name, shape in shapes.items()}

        def apply(tokens: Tokens, index: Array) -> tuple[Tokens, None]:
            return _block({name: stack[index] for name, stack in blocks.items()}, tokens, self.heads), None

        tokens, _ = jax.lax.scan(apply, tokens, jnp.arange(self.depth - 1))
        # Only the class token is read, so the last block computes no other.
        token = _block({name: stack[-1] for name, stack in blocks.items()}, tokens, self.heads, kept=1)[:, 0]
        last = {name: weights(name, width) for name in ("norm", "norm_bias")}
        return _norm(last, "norm", token.astype(jnp.float32))


def _block(block: Block, tokens: Tokens, heads: int, kept: int | None = None) -> Tokens:
    qkv = _dense(block, "qkv", _norm(block, "norm1", tokens))
    query, key, value = qkv.reshape(*qkv.shape[:2], 3, heads, -1).transpose(2, 0, 3, 1, 4)
    logits = jnp.einsum("nhqd,nhkd->nhqk", query[:, :, :kept] / key.shape[-1] ** 0.5, key, preferred_element_type="f4")
    # The softmax's division waits until after the product, where there are fewer values to divide.
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    attended = (weights.astype(value.dtype) @ value / weights.sum(-1, keepdims=True)).astype(value.dtype)
    tokens = tokens[:, :kept]
    tokens += _dense(block, "out", attended.swapaxes(1, 2).reshape(tokens.shape))
    hidden = jax.nn.gelu(_dense(block, "up", _norm(block, "norm2", tokens)), approximate=False)
    return tokens + _dense(block, "down", hidden)


def _dense(block: Block, name: str, inputs: Array) -> Array:
    return inputs @ block[name] + block[f"{name}_bias"]


def _norm(block: Block, name: str, inputs: Array) -> Array:
    normed = jax.nn.standardize(inputs.astype(jnp.float32), epsilon=1e-6).astype(inputs.dtype)
    return normed * block[name] + block[f"{name}_bias"]
