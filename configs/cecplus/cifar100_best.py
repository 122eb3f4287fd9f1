"""Our few-shot recipe for one GPU, which is not the paper's: `cifar100_small_best` with a ResNet-18 at 32 px.

    cil run cecplus/cifar100_best

Not measured. Its length and its rate are extrapolated from the small recipe, and not tuned.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cecplus/cifar100_small_best")
    config.model.update(backbone="resnet14_wide", encode_batch_size=128)
    config.augment.erase = 0.5
    config.train.update(epochs=100, batch_size=256, muon_rate=0.02, turns=4)
    config.classifier.all_turns = True
    return config
