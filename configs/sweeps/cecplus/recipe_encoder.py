"""Our few-shot recipe: what to train, and how. Short runs, scored on held-out training images."""

from typing import Any

from cil_jax import Sweep, load_config

# So few steps need larger ones than the recipe's.
SHORT = {"data.evaluate_on": "held_out", "train.epochs": 2, "train.muon_rate": 0.07}


def get_sweep() -> Sweep:
    plain = {"model.mirror": False, "classifier.whiten": False, "classifier.calibration": 0, "classifier.bonus": 0}
    plain["classifier.all_groups"] = False
    variants: dict[str, dict[str, Any]] = {
        "ResNet-20, SGD": {"model.backbone": "resnet20", "train.muon_rate": None},
        "Wide ResNet-8, SGD": {"train.muon_rate": None},
        "Wide ResNet-8, Muon": {},
    }
    base = load_config("cecplus/cifar100_small_best:prototypes", SHORT | plain)
    return Sweep(base, variants, repeats={"data.draw": range(5)})
