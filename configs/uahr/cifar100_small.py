"""UAHR on IIRC-CIFAR at a size for a CPU: ResNet-20, 10 epochs a phase.

    cil run uahr/cifar100_small

About an hour on two cores in float32. `docs/results.md` has its scores.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("uahr/cifar100")
    config.model.update(backbone="resnet20", encode_batch_size=64)
    config.train.update(epochs=10, learning_rate=2.0, schedule="one_cycle")
    return config
