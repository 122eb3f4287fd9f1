"""CIFAR-100 in ten tasks of ten classes, as PyCIL runs iCaRL: ResNet-32 and 2,000 exemplars. For an accelerator.

    cil run classic/cifar100

PyCIL has 89.8 after the first task and 79.1 after the second. See `docs/results.md`.
"""

from ml_collections import ConfigDict

from cil_jax.core.config import default_config


def get_config() -> ConfigDict:
    config = default_config("classic")
    config.method = "icarl"
    config.model.backbone = "resnet32"
    config.augment.brightness = 63 / 255
    config.memory.total = 2000
    return config
