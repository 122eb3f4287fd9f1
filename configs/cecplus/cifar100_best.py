"""Our few-shot recipe for one GPU: `cifar100_small_best` on a deeper network, with Cutout and rotations as classes.

    cil run cecplus/cifar100_best

Its settings are extrapolated from the small recipe, and it has not been run.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cecplus/cifar100_small_best:prototypes")
    config.model.update(backbone="resnet14_wide", encode_batch_size=128)
    config.augment.erase = 0.5
    config.train.update(epochs=100, batch_size=256, muon_rate=0.02, turns=4)
    config.classifier.all_turns = True
    return config
