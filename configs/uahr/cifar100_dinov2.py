"""IIRC-CIFAR on a frozen DINOv2-small, whose features are cached.

    cil run uahr/cifar100_dinov2:tree

The first run encodes 50,000 images. `docs/results.md` has its scores.
"""

from ml_collections import ConfigDict

from cil_jax import load_config
from cil_jax.core.presets import use_dinov2


def get_config() -> ConfigDict:
    config = load_config("uahr/cifar100")
    use_dinov2(config)
    config.tree.scale = 32.0
    # For the methods that train a head on the features.
    config.train.update(epochs=100, batch_size=64, learning_rate=1.0, schedule="one_cycle")
    return config
