"""UAHR on generated glyphs, whose families are the superclasses: about a minute on two cores.

cil run uahr/demo
"""

from ml_collections import ConfigDict

from cil_jax import load_config
from cil_jax.core.presets import use_glyphs


def get_config() -> ConfigDict:
    config = load_config("uahr/cifar100_small")
    use_glyphs(config)
    config.train.update(epochs=6, batch_size=32, learning_rate=4.0)
    config.memory.per_class = 5
    return config
