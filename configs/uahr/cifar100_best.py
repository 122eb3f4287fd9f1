"""Our best IIRC-CIFAR recipe: `uahr/cifar100_fast` trained eight times as long, with rotations as more classes.

    cil run uahr/cifar100_best

`docs/results.md` has its scores and its time.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("uahr/cifar100_fast")
    config.model.mirror = True
    config.train.epochs = 8
    config.unmix.turns = 4
    return config
