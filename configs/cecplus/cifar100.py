"""The CEC+ paper's CIFAR-100 recipe: ResNet-18 at 224 px, 100 epochs. For an accelerator.

    cil run cecplus/cifar100

The paper reports 81.25 in the first session and 57.41 in the last. Ours: not measured.
"""

from ml_collections import ConfigDict

from cil_jax.core.config import default_config


def get_config() -> ConfigDict:
    config = default_config("cecplus")  # The defaults are the paper's, and for the baselines their authors'.
    config.model.update(backbone="resnet18", stem="imagenet")
    config.augment.update(size=224, crop="resized", brightness=63 / 255, centre=224 / 256)
    config.memory.per_class = 7  # Tao et al. keep 400 images of the 60 base classes.
    return config
