"""The CEC+ paper's miniImageNet recipe: ResNet-18 at 224 px, 100 epochs. For an accelerator.

    cil run cecplus/mini_imagenet --config.data.dir=MINIIMAGENET_OR_IMAGENET

The paper reports 82.65 in the first session and 58.35 in the last. Ours: not measured.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cecplus/cifar100")
    config.data.name = "mini_imagenet"
    config.cec.encoder_factor = 1.0
    config.sppr.epochs = 68
    config.fact.balance = 0.01
    config.teen.share = 0.5
    return config
