"""CEC+ on generated glyphs, with no download: about a minute on two cores.

cil run cecplus/demo
"""

from ml_collections import ConfigDict

from cil_jax.configs.base import use_glyphs
from cil_jax.configs.cecplus import cifar100_small


def get_config() -> ConfigDict:
    config = cifar100_small.get_config()
    use_glyphs(config)
    config.data.draw = 0
    config.train.update(epochs=8, batch_size=64)
    config.pirl.update(episodes=1000, views=1)
    return config
