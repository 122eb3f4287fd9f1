"""Your own class folders, with labels that grow finer, on a frozen DINOv2-small.

cil learn MODEL FOLDER --config uahr/folders
cil run uahr/folders --config.data.dir=DIR
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("uahr/cifar100_dinov2")
    config.data.update(name="folders", validation_share=0.0, phase_size=5)
    config.method = "tree"
    config.augment.whole_frame = True
    config.tree.threshold = 0.7
    return config
