"""Our few-shot recipe for a CPU, which is not the paper's: a wide ResNet-8 trained with Muon, and whitened features.

    cil run cecplus/cifar100_small_best

`docs/results.md` has its scores and its ablation.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cecplus/cifar100_small")
    config.model.update(backbone="resnet8_wide", mirror=True)
    config.train.update(epochs=15, muon_rate=0.04)
    config.classifier.update(all_groups=True, whiten=True, calibration=0.2, bonus=0.3)
    config.pirl.update(episodes=1000, views=0, per_class=100)
    return config
