"""CEC+ on generated glyphs, with no download: about a minute on two cores.

cil run cecplus/demo
"""

from ml_collections import ConfigDict

from cil_jax import load_config
from cil_jax.core.presets import use_glyphs


def get_config() -> ConfigDict:
    config = load_config("cecplus/cifar100_small")
    use_glyphs(config)
    config.data.draw = 0
    config.train.update(epochs=8, batch_size=64)
    config.pirl.update(episodes=1000, views=1)
    config.sppr.epochs = 8
    config.f2m.batch_size = 64
    config.cfscil.update(episodes=3000, episodes_per_epoch=100)
    config.metafscil.sequences = 5
    config.ranpac.width = 500
    return config
