"""Our IIRC recipe at the size of `uahr/demo`.

cil run uahr/demo_best
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("uahr/demo:unmix")
    config.train.muon_rate = 0.03
    return config
