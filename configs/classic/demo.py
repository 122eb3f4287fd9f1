"""iCaRL on generated glyphs in five tasks of twenty classes, with no download: about a minute on two cores.

cil run classic/demo
"""

from ml_collections import ConfigDict

from cil_jax import load_config
from cil_jax.core.presets import use_glyphs


def get_config() -> ConfigDict:
    config = load_config("classic/cifar100")
    use_glyphs(config)
    config.data.update(base_classes=20, increment=20)
    config.train.update(first_epochs=10, epochs=5, batch_size=32, schedule="one_cycle")
    config.memory.total = 500
    config.ranpac.width = 500
    return config
