"""CEC+ on CIFAR-100 with a frozen DINOv2-small, whose features are cached.

    cil run cecplus/cifar100_dinov2

The first run encodes 47,400 images. `docs/results.md` has its scores.
"""

from ml_collections import ConfigDict

from cil_jax import load_config
from cil_jax.core.presets import use_dinov2


def get_config() -> ConfigDict:
    config = load_config("cecplus/cifar100")
    use_dinov2(config)
    # So few images, without augmentation, are soon learned by heart: more episodes lose accuracy.
    config.pirl.update(views=0, per_class=40, episodes=500)
    config.fecam.power = 1.0  # A transformer's features are not rectified.
    config.fecam.ridge = 1000.0  # At its authors' 100, the base classes take many of the new ones' images.
    return config
