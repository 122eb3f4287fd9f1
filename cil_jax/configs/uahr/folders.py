"""Your own class folders, with labels that grow finer, on a frozen DINOv2-small.

cil learn MODEL FOLDER --config uahr/folders
cil run uahr/folders --config.data.dir=DIR
"""

from ml_collections import ConfigDict

from cil_jax.configs.base import use_dinov2
from cil_jax.configs.uahr import cifar100


def get_config() -> ConfigDict:
    config = cifar100.get_config()
    use_dinov2(config)
    with config.unlocked():
        config.data.update(name="folders", validation_share=0.0, phase_size=5)
        config.tree = ConfigDict({"threshold": 0.7, "scale": 32.0})
    config.method = "tree"
    # For `:uahr` and `:icarl_cnn`, which train a head on the features.
    config.train.update(epochs=100, batch_size=64, learning_rate=1.0, schedule="one_cycle")
    return config
