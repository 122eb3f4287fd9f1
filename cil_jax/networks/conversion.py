"""From the tensors of timm's and Transformers' models to our networks' variables."""

import re

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from cil_jax.core.errors import InputError
from cil_jax.core.types import Json, PyTree
from cil_jax.networks.resnet import ARCHITECTURES, MEAN, STD, ResNet
from cil_jax.networks.vit import Transformer

Network = ResNet | Transformer
Tensors = dict[str, np.ndarray]
Converted = tuple[Network, dict[str, PyTree]]

_TIMM_VIT = re.compile(r"vit_(tiny|small|base|large)_patch\d+_\d+")
_NOT_ENCODER = re.compile(r"(fc|head)\.(weight|bias)|.*\.(num_batches_tracked|mask_token)")
_HEAD_WIDTH = 64


def convert(name: str, config: Json, tensors: Tensors, size: int) -> Converted:
    """The network that `config.json` describes. Every tensor of its encoder must be there, and must be used."""
    kind = str(config.get("architecture", config.get("model_type")))
    try:
        if kind in ("resnet18", "resnet50"):
            converted = _resnet(kind, config, tensors)
        elif _TIMM_VIT.fullmatch(kind) and config.get("global_pool", "token") == "token":
            converted = _timm_vit(config, tensors, size)
        elif kind == "dinov2" and not config.get("use_swiglu_ffn"):
            converted = _dinov2(config, tensors, size)
        else:
            raise InputError(f"{name} is a {kind}; supported are timm's ResNet-18, ResNet-50 and ViTs, and DINOv2")
    except InputError:
        raise
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{name} does not hold the weights of a {kind}: {error!r}") from error
    if unused := [key for key in tensors if not _NOT_ENCODER.fullmatch(key)]:
        raise InputError(f"{name} has weights that a plain {kind} does not, such as {unused[0]}")
    return converted


def _resnet(kind: str, config: Json, tensors: Tensors) -> Converted:
    if not np.allclose([config["pretrained_cfg"]["mean"], config["pretrained_cfg"]["std"]], [MEAN, STD]):
        raise ValueError("it does not take ImageNet's channel statistics")
    network = ResNet(ARCHITECTURES[kind], "imagenet")
    shapes = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
    variables: dict[str, PyTree] = {"params": {}, "batch_stats": {}}
    for layer, expected in shapes["params"].items():
        convolution, norm = _timm_layer(layer)
        kernel = tensors.pop(f"{convolution}.weight").transpose(2, 3, 1, 0)
        if kernel.shape != expected["kernel"].shape:
            raise ValueError(f"{convolution} has another shape")
        scale, bias, mean, var = (tensors.pop(f"{norm}.{x}") for x in ("weight", "bias", "running_mean", "running_var"))
        variables["params"][layer] = {"kernel": kernel, "norm": {"scale": scale, "bias": bias}}
        variables["batch_stats"][layer] = {"norm": {"mean": mean, "var": var}}
    return network, variables


def _timm_layer(layer: str) -> tuple[str, str]:
    if layer == "stem":
        return "conv1", "bn1"
    group, block, *depth = map(int, re.findall(r"\d+", layer))
    prefix = f"layer{group + 1}.{block}"
    if not depth:
        return f"{prefix}.downsample.0", f"{prefix}.downsample.1"
    return f"{prefix}.conv{depth[0] + 1}", f"{prefix}.bn{depth[0] + 1}"


def _timm_vit(config: Json, tensors: Tensors, size: int) -> Converted:
    names = {"norm1": "norm1", "qkv": "attn.qkv", "out": "attn.proj", "norm2": "norm2", "up": "mlp.fc1"}
    depth = sum(key.endswith(".attn.qkv.weight") for key in tensors)
    blocks = [
        {ours: _pair(tensors, f"blocks.{index}.{theirs}") for ours, theirs in (names | {"down": "mlp.fc2"}).items()}
        for index in range(depth)
    ]
    patch, token, positions = _pair(tensors, "patch_embed.proj"), tensors.pop("cls_token"), tensors.pop("pos_embed")
    statistics = config["pretrained_cfg"]["mean"], config["pretrained_cfg"]["std"]
    heads = token.size // _HEAD_WIDTH
    return _transformer(patch, token, positions, blocks, _pair(tensors, "norm"), heads, statistics, size)


def _dinov2(config: Json, tensors: Tensors, size: int) -> Converted:
    def block(prefix: str) -> dict[str, PyTree]:
        parts = [_pair(tensors, f"{prefix}.attention.attention.{part}") for part in ("query", "key", "value")]
        first, second = (tensors.pop(f"{prefix}.layer_scale{number}.lambda1") for number in (1, 2))
        return {
            "norm1": _pair(tensors, f"{prefix}.norm1"),
            "qkv": [np.concatenate(halves, -1) for halves in zip(*parts, strict=True)],
            "out": [half * first for half in _pair(tensors, f"{prefix}.attention.output.dense")],
            "norm2": _pair(tensors, f"{prefix}.norm2"),
            "up": _pair(tensors, f"{prefix}.mlp.fc1"),
            "down": [half * second for half in _pair(tensors, f"{prefix}.mlp.fc2")],
        }

    blocks = [block(f"encoder.layer.{index}") for index in range(config["num_hidden_layers"])]
    patch, norm = _pair(tensors, "embeddings.patch_embeddings.projection"), _pair(tensors, "layernorm")
    token, positions = tensors.pop("embeddings.cls_token"), tensors.pop("embeddings.position_embeddings")
    return _transformer(patch, token, positions, blocks, norm, config["num_attention_heads"], (MEAN, STD), size)


def _pair(tensors: Tensors, layer: str) -> tuple[np.ndarray, np.ndarray]:
    """A layer's weight, with its axes reversed so that outputs come last, and its bias."""
    return tensors.pop(f"{layer}.weight").T, tensors.pop(f"{layer}.bias")


def _transformer(
    patch: PyTree,
    token: np.ndarray,
    positions: np.ndarray,
    blocks: list[dict[str, PyTree]],
    norm: PyTree,
    heads: int,
    statistics: PyTree,
    size: int,
) -> Converted:
    kernel, bias = patch
    side, width = len(kernel), len(bias)
    if size % side:
        raise InputError(f"augment.size is {size}, which is not a multiple of the encoder's {side} px patches")
    stored = round((positions.shape[1] - 1) ** 0.5)
    resize = _bicubic(stored, size // side)
    grid = np.einsum("ai,bj,ijd->abd", resize, resize, positions[0, 1:].reshape(stored, stored, width), optimize=True)
    params = {
        "patch_kernel": kernel.swapaxes(0, 1).reshape(-1, width),
        "positions": np.concatenate([token[0] + positions[0, :1], grid.reshape(-1, width) + bias]),
        "norm": norm[0],
        "norm_bias": norm[1],
    }
    for name in blocks[0]:
        params[name], params[f"{name}_bias"] = (np.stack([block[name][half] for block in blocks]) for half in (0, 1))
    mean, std = (tuple(map(float, values)) for values in statistics)
    network = Transformer(width, len(blocks), heads, params["up"].shape[-1], side, mean, std)
    return network, {"params": params, "batch_stats": {}}


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """PyTorch's bicubic resizing as a matrix. Its kernel has a = -0.75 where JAX's has -0.5, and it repeats edges."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1).astype(int)]).astype(np.float32)
