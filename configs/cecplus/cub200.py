"""The CEC+ paper's CUB-200 recipe: an ImageNet ResNet-18 tuned for 50 epochs. For an accelerator.

    cil run cecplus/cub200 --config.data.dir=CUB_200_2011

The paper reports 79.46 in the first session and 60.97 in the last. Ours: not measured.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cecplus/cifar100")
    config.data.update(name="cub200", base_classes=100, ways=10)
    config.model.pretrained = "timm/resnet18.tv_in1k"
    config.augment.brightness = 0.0
    config.train.update(epochs=50, batch_size=128, learning_rate=0.03, weight_decay=1e-4, decay_epochs=10)
    config.tuning.update(steps=100, learning_rate=0.001, decay_epochs=100)
    config.cec.update(queries=10, encoder_factor=1.0)
    config.sppr.update(ways=10, epochs=70)
    config.fact.update(virtual=100, balance=0.01, alpha=2.0)
    config.teen.share = 0.5
    return config
