"""The vision transformer (Dosovitskiy et al., 2021), as ViT-B/16 and DINOv2 use it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cil_jax.core.types import PyTree
from cil_jax.devices import products
from cil_jax.networks import quantisation
from cil_jax.networks.quantisation import Quantised

Tokens = Float[Array, "n tokens width"]
Block = dict[str, PyTree]

_MATRICES = ("qkv", "out", "up", "down")
_LOWEST_GELU = -0.17


class Transformer(nn.Module):
    """Images in [0, 1] to the float32 class token after the last LayerNorm.

    The blocks' weights are stacked, so that a block compiles once. DINOv2's LayerScale is folded into them on loading.

    Attributes:
        width: The length of a token, and of a feature vector.
        hidden: The width of a block's MLP.
        mean: With `std`, the channel statistics that the weights expect.
        dtype: The type of the products' operands. All else is float32. With int8 the blocks' matrices come from
            `prepared`, and attention is in bfloat16.
    """

    width: int
    depth: int
    heads: int
    hidden: int
    patch: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def prepared(self, variables: dict[str, PyTree]) -> dict[str, PyTree]:
        """The variables of a frozen encoder, with the blocks' matrices converted once and not in every call."""
        params = variables["params"]
        if self.dtype == jnp.int8:
            others = {name: value for name, value in params.items() if name not in _MATRICES}
            return {"params": others, "int8": {name: quantisation.quantised(params[name]) for name in _MATRICES}}
        return {"params": params | {name: params[name].astype(self.dtype) for name in _MATRICES}}

    @nn.compact
    def __call__(self, images: Float[Array, "n size size 3"], train: bool = False) -> Float[Array, "n features"]:
        width, patch, side = self.width, self.patch, images.shape[1] // self.patch
        dtype = jnp.bfloat16 if self.dtype == jnp.int8 else self.dtype

        def weights(name: str, *shape: int) -> Array:
            if self.dtype == jnp.int8 and name in _MATRICES:
                return self.get_variable("int8", name)
            return self.param(name, nn.initializers.zeros, shape)  # The weights are always pretrained.

        images = (images - jnp.array(self.mean)) / jnp.array(self.std)
        patches = images.reshape(-1, side, patch, side, 3 * patch).swapaxes(2, 3).reshape(-1, side**2, 3 * patch**2)
        tokens = _product(patches, weights("patch_kernel", 3 * patch**2, width), dtype)
        # Row 0 holds the class token and the others the patch bias, each with its position embedding added.
        tokens = jnp.pad(tokens, ((0, 0), (1, 0), (0, 0))) + weights("positions", 1 + side**2, width)

        sizes = {"norm1": (), "norm2": (), "qkv": (3 * width,), "out": (width,), "up": (self.hidden,)}
        shapes = {name: (width, *size) for name, size in sizes.items()} | {"down": (self.hidden, width)}
        blocks = {name: weights(name, self.depth, *shape) for name, shape in shapes.items()}
        blocks |= {f"{name}_bias": weights(f"{name}_bias", self.depth, shape[-1]) for name, shape in shapes.items()}

        def block(index: Array | int) -> Block:
            return jax.tree.map(lambda stack: stack[index], blocks)

        def apply(tokens: Tokens, index: Array) -> tuple[Tokens, None]:
            return _block(block(index), tokens, self.heads, dtype), None

        tokens, _ = jax.lax.scan(apply, tokens, jnp.arange(self.depth - 1))
        # Only the class token is read, so the last block computes no other.
        token = _block(block(-1), tokens, self.heads, dtype, kept=1)[:, 0]
        return _norm({name: weights(name, width) for name in ("norm", "norm_bias")}, "norm", token)


def _block(block: Block, tokens: Tokens, heads: int, dtype: DTypeLike, kept: int | None = None) -> Tokens:
    qkv = _dense(block, "qkv", _norm(block, "norm1", tokens), dtype).astype(dtype)
    query, key, value = qkv.reshape(*qkv.shape[:2], 3, heads, -1).transpose(2, 0, 3, 1, 4)
    scaled = query[:, :, :kept] / key.shape[-1] ** 0.5
    with products.suited_to(dtype):
        logits = jnp.einsum("nhqd,nhkd->nhqk", scaled, key, preferred_element_type="f4")
    # The softmax's division waits until after the product, where there are fewer values to divide.
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    attended = _product(weights, value, dtype) / weights.sum(-1, keepdims=True)
    tokens = tokens[:, :kept]
    tokens += _dense(block, "out", attended.swapaxes(1, 2).reshape(tokens.shape), dtype)

    hidden = _dense(block, "up", _norm(block, "norm2", tokens), dtype)
    # GELU's range follows from its input's, so its own values need not be stored before they are rounded.
    bounds = (_LOWEST_GELU, hidden.max(-1, keepdims=True))
    gelu = hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2  # JAX's own takes erfc, which is slower on a CPU.
    return tokens + _dense(block, "down", gelu, dtype, bounds)


def _dense(
    block: Block, name: str, inputs: Tokens, dtype: DTypeLike, bounds: tuple[float | Array, Array] | None = None
) -> Tokens:
    weights, bias = block[name], block[f"{name}_bias"]
    if not isinstance(weights, Quantised):
        return _product(inputs, weights, dtype) + bias
    low, high = bounds or (inputs.min(-1, keepdims=True), inputs.max(-1, keepdims=True))
    return quantisation.product(inputs, weights, low, high) + bias


def _product(left: Array, right: Array, dtype: DTypeLike) -> Array:
    with products.suited_to(dtype):
        return jnp.matmul(left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)


def _norm(block: Block, name: str, inputs: Array) -> Array:
    return jax.nn.standardize(inputs, epsilon=1e-6) * block[name] + block[f"{name}_bias"]
