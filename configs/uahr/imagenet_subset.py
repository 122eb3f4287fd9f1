"""UAHR on IIRC-ImageNet-Subset: 110 classes in 11 phases, with the recipe of `uahr/imagenet_full`.

    cil run uahr/imagenet_subset --config.data.dir=IMAGENET

Ours: not measured.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("uahr/imagenet_full")
    config.data.name = "imagenet_subset"
    return config
