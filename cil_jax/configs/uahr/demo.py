"""UAHR on generated glyphs, whose families are the superclasses: about a minute on two cores.

cil run uahr/demo
"""

from ml_collections import ConfigDict

from cil_jax.configs.base import use_glyphs
from cil_jax.configs.uahr import cifar100_small


def get_config() -> ConfigDict:
    config = cifar100_small.get_config()
    use_glyphs(config)
    config.train.update(epochs=6, batch_size=32, learning_rate=4.0)
    config.memory.per_class = 5
    return config
