"""`cifar100_best` cut short, in large batches: meant to reach the paper's score within 90 seconds on one H100.

    cil run cecplus/cifar100_fast

Not measured, and not tuned.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cecplus/cifar100_best")
    config.train.update(epochs=30, batch_size=512, muon_rate=0.05)
    return config
