"""UAHR on IIRC-ImageNet-Subset: 110 classes in 11 phases, ResNet-32 at 224 px. For accelerators.

    cil run uahr/imagenet_subset --config.data.dir=IMAGENET

The network is that of RTDHH's code, which the class order comes from. The rest is `uahr/imagenet_full`.
Ours: not measured.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("uahr/imagenet_full")
    config.data.name = "imagenet_subset"
    config.model.update(backbone="resnet32", stem="cifar")
    return config
