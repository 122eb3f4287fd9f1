"""CIFAR-100 in ten tasks of ten classes, on a frozen DINOv2-small whose features are cached.

    cil run classic/cifar100_dinov2

The first run encodes 60,000 images. See `docs/results.md`.
"""

from ml_collections import ConfigDict

from cil_jax import load_config
from cil_jax.core.presets import use_dinov2


def get_config() -> ConfigDict:
    config = load_config("classic/cifar100:prototypes")
    use_dinov2(config)
    config.fecam.power = 1.0  # A transformer's features are not rectified.
    # For the methods that train a head on the features.
    config.train.update(first_epochs=20, epochs=20, learning_rate=0.01, schedule="cosine")
    return config
