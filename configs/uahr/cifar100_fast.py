"""Our quickest IIRC-CIFAR recipe that passes the UAHR paper's score: `unmix` on a wide ResNet-8 trained with Muon.

    cil run uahr/cifar100_fast

A few minutes on two cores. `docs/results.md` has its scores and its time.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("uahr/cifar100_small:unmix")
    config.model.backbone = "resnet8_wide"
    config.train.update(epochs=1, muon_rate=0.03)
    return config
