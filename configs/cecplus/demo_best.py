"""Our few-shot recipe at the size of `cecplus/demo`.

cil run cecplus/demo_best
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cecplus/demo:prototypes")
    config.train.muon_rate = 0.04
    config.classifier.update(all_groups=True, whiten=True, calibration=0.2, bonus=0.3)
    return config
