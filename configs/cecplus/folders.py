"""Your own class folders, as a discriminant on a frozen DINOv2-small. The default of `cil learn`.

cil learn MODEL FOLDER
cil run cecplus/folders --config.data.dir=DIR --config.data.base_classes=10 --config.data.ways=2
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cecplus/cifar100_dinov2")
    config.method = "discriminant"
    config.augment.whole_frame = True
    config.data.update(name="folders", draw=0)
    config.krrm.form = "paper"  # For `:cecplus`. Untrained, this form changes no score.
    return config
