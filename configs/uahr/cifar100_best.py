"""Our IIRC-CIFAR recipe for one GPU, which is not the paper's: the method `tree` on the paper's ResNet-32.

    cil run uahr/cifar100_best

Not measured. It has the settings of `uahr/cifar100_small:tree`, with three times the epochs.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("uahr/cifar100")
    config.method = "tree"
    config.train.update(epochs=30, schedule="one_cycle")
    return config
