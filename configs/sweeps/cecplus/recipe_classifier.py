"""Our few-shot recipe: each piece after the encoder left out in turn, on the last encoder of `recipe_encoder`."""

from typing import Any

from cil_jax import Sweep, load_config

# As in `recipe_encoder`, whose last pretraining this shares.
SHORT = {"data.evaluate_on": "held_out", "train.epochs": 2, "train.muon_rate": 0.07}


def get_sweep() -> Sweep:
    variants: dict[str, dict[str, Any]] = {
        "The recipe": {},
        "Only the last group": {"classifier.all_groups": False},
        "No mirror": {"model.mirror": False},
        "No whitening or bonus": {"classifier.whiten": False, "classifier.bonus": 0},
        "No calibration": {"classifier.calibration": 0},
        "No bonus": {"classifier.bonus": 0},
        "No KRRM": {"method": "prototypes"},
    }
    return Sweep(load_config("cecplus/cifar100_small_best", SHORT), variants, repeats={"data.draw": range(5)})
