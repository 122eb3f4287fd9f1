"""UAHR on IIRC-ImageNet-Subset: 110 classes in 11 phases, with the recipe of `uahr/imagenet_full`.

    cil run uahr/imagenet_subset --config.data.dir=IMAGENET

Ours: not measured.
"""

from ml_collections import ConfigDict

from cil_jax.configs.uahr import imagenet_full


def get_config() -> ConfigDict:
    config = imagenet_full.get_config()
    config.data.name = "imagenet_subset"
    return config
