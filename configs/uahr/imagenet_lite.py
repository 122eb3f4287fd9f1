"""UAHR on IIRC-ImageNet-lite: 333 classes in 10 phases, with the recipe of `uahr/imagenet_full`.

    cil run uahr/imagenet_lite --config.data.dir=IMAGENET

Ours: not measured.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("uahr/imagenet_full")
    config.data.name = "imagenet_lite"
    return config
