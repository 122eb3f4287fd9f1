"""The released UAHR recipe on IIRC-CIFAR: ResNet-32, 140 epochs a phase. For an accelerator.

    cil run uahr/cifar100

The paper reports a pw-JS of 19.05 in the last phase. Ours: not measured.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from cil_jax.configs.base import base_config


def get_config() -> ConfigDict:
    config = base_config("uahr")
    config.data.update(order=0, validation_share=0.1, evaluate_on="test")
    config.data.update(hierarchy=placeholder(str), class_size=placeholder(int))
    config.model.update(backbone="resnet32", final_relu=False)
    config.train = ConfigDict(
        {
            "epochs": 140,
            "batch_size": 128,
            "learning_rate": 1.0,
            "schedule": "plateau",
            "decay_epochs": 10,
            "decay_factor": 0.1,
            "plateau_threshold": 1e-3,
            "max_decays": placeholder(int),
            "momentum": 0.9,
            "nesterov": False,
            "weight_decay": 1e-5,
            "muon_rate": placeholder(float),
            "temperature": 2.5,
        }
    )
    config.memory = ConfigDict({"per_class": 20})
    config.uahr = ConfigDict(
        {
            "gre": True,
            "hda": True,
            "loss": "released",
            "parents": "released",
            "margins": "released",
            "gamma": 10.0,
            "sigma": 1.0,
            "margin": 0.1,
            "entropy_threshold": 0.5,
        }
    )
    config.tree = ConfigDict(
        {
            "predict": False,
            "kinship": 1.1,
            "learning_rate": 0.2,
            "later_learning_rate": 0.05,
            "weight_decay": 5e-4,
            "logit_weight": 0.5,
            "feature_weight": 2.0,
            "threshold": placeholder(float),
            "scale": 12.0,
        }
    )
    config.lucir = ConfigDict({"feature_weight": 5.0, "margin": 0.5})
    config.podnet = ConfigDict({"spatial_weight": 3.0, "proxies": 10})
    config.hcv = ConfigDict({"share": 0.6})
    return config.lock()
