"""UAHR on IIRC-ImageNet-full: 1,083 classes in 35 phases, ResNet-50, 100 epochs a phase. For accelerators.

    cil run uahr/imagenet_full --config.data.dir=IMAGENET

The paper gives no ImageNet settings, so these are the benchmark's for iCaRL-CNN. Ours: not measured.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("uahr/cifar100")
    config.data.update(name="imagenet_full", validation_share=0.04)
    config.model.update(backbone="resnet50", stem="imagenet")
    config.augment.update(size=224, crop="resized", centre=224 / 256)
    config.train.update(epochs=100, learning_rate=0.5)
    return config
