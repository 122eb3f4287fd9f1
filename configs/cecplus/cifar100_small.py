"""CEC+ on CIFAR-100 at a size for a CPU: ResNet-20 at 32 px, 30 epochs.

    cil run cecplus/cifar100_small

About an hour on two cores in float32. `docs/results.md` has its scores.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cecplus/cifar100")
    config.model.update(backbone="resnet20", stem="cifar", encode_batch_size=64)
    config.augment.update(size=32, crop="pad", brightness=0.0, centre=1.0)
    config.train.update(epochs=30, batch_size=128, learning_rate=0.2, schedule="one_cycle")
    config.tuning.update(steps=30, batch_size=64, decay_epochs=25)
    config.cec.update(episodes=100, episodes_per_epoch=10, queries=5, decay_epochs=2)
    config.sppr.epochs = 30
    config.metafscil.sequences = 20
    return config
