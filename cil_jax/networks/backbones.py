"""Choosing a backbone, and its precision and kernels for the hardware at hand."""

import jax.numpy as jnp

from cil_jax.core import catalogue
from cil_jax.core.errors import InputError
from cil_jax.core.options import option, options
from cil_jax.devices import cpu, mesh
from cil_jax.networks.custom import Custom
from cil_jax.networks.resnet import ARCHITECTURES, STEMS, ResNet
from cil_jax.networks.vit import Transformer

Network = ResNet | Transformer | Custom


def _is_own_resnet(model: "ModelOptions") -> bool:
    return model.pretrained is None and model.backbone in ARCHITECTURES


@options("model")
class ModelOptions:
    """The encoder."""

    backbone: str = option(
        "resnet20",
        f"`{'`, `'.join(ARCHITECTURES)}`, or a name from `register_backbone`",
        when=lambda own: own.pretrained is None,
    )
    stem: str = option(
        "cifar", "3x3, or 7x7 with a max-pool. ResNet-12 has no 3x3 stem", choices=STEMS, when=_is_own_resnet
    )
    final_relu: bool = option(True, "Whether a ResNet's last block ends in its activation", when=_is_own_resnet)
    pretrained: str | None = option(None, "A Hugging Face name or a folder of weights. A workdir checks their hash")
    frozen: bool = option(False, "Never train the pretrained encoder, and cache its features")
    mirror: bool = option(False, "Outside training, average the features of each image and its mirror image")
    precision: str = option(
        "auto",
        "The type of the encoder's operands. `int8` is for a frozen transformer",
        choices=("auto", "float32", "bfloat16", "int8"),
    )
    encode_batch_size: int = option(
        256,
        "Images in a step that only computes features. On CPU, `predict` and frozen encoders take fewer",
        low=1,
        high=65_536,
    )


def from_scratch(model: ModelOptions, size: int) -> Network:
    """The network that `model.backbone` names, for images `size` pixels square."""
    if model.backbone not in ARCHITECTURES:
        return Custom.of(
            model.backbone, catalogue.load("backbone", model.backbone, "model.backbone", ARCHITECTURES), size
        )
    if catalogue.find("backbone", model.backbone):
        raise InputError(f"the backbone {model.backbone} is one of ours; register yours under another name")
    return ResNet(ARCHITECTURES[model.backbone], model.stem, model.final_relu)


def configured(network: Network, model: ModelOptions) -> Network:
    """The network with its precision, mirror and kernels set."""
    is_transformer = isinstance(network, Transformer)
    if model.precision == "int8" and not (is_transformer and model.frozen):
        raise InputError("model.precision=int8 needs a frozen transformer")
    if model.precision == "bfloat16" and isinstance(network, Custom) and not network.takes_dtype:
        raise InputError(f"model.precision=bfloat16 needs the backbone {model.backbone} to take a dtype")
    if model.mirror and (model.frozen or is_transformer):
        raise InputError("model.mirror needs an encoder that is not frozen, and not a pretrained transformer")
    precision = _fastest_precision(network) if model.precision == "auto" else model.precision
    network = network.clone(dtype=jnp.dtype(precision))
    if isinstance(network, ResNet):
        network = network.clone(library=_library())
    return network if is_transformer else network.clone(mirror=model.mirror)


def _fastest_precision(network: Network) -> str:
    if isinstance(network, Custom):  # On a CPU only our own layers have fast gradients in bfloat16.
        return "bfloat16" if network.takes_dtype and not mesh.on_cpu() else "float32"
    if not mesh.on_cpu():
        return "bfloat16"
    # Only oneDNN has convolutions in bfloat16. A transformer needs only products.
    has_kernels = isinstance(network, Transformer) or cpu.has_onednn()
    return "bfloat16" if cpu.has_bfloat16() and has_kernels else "float32"


def _library() -> str:
    if not mesh.on_cpu():
        return "xla"
    if cpu.has_onednn():
        return "onednn"
    return "eigen" if mesh.device_count() == 1 else "xla"


def settings_of(network: Network) -> list[object]:
    """What a pretrained network's `config.json` adds that the shapes of its weights do not show."""
    return [network.mean, network.std, network.heads] if isinstance(network, Transformer) else [None] * 3
