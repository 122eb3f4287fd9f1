"""The released UAHR recipe on IIRC-CIFAR: ResNet-32, 140 epochs a phase. For an accelerator.

    cil run uahr/cifar100

The paper reports a pw-JS of 19.05 in the last phase. Ours: not measured.
"""

from ml_collections import ConfigDict

from cil_jax.core.config import default_config


def get_config() -> ConfigDict:
    config = default_config("uahr")  # The defaults are those of the released code.
    config.model.update(backbone="resnet32", final_relu=False)
    config.train.max_decays = 4  # By then the rate has fallen ten-thousandfold.
    return config
