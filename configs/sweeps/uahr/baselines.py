"""UAHR, Fig. 6 (A): the baselines and UAHR on IIRC-CIFAR.

The baselines' published scores are means of ten class orders, read from that plot. UAHR's are for order 0.
"""

from typing import Any

from cil_jax import Sweep


def get_sweep() -> Sweep:
    methods = {
        "Finetune": "finetune",
        "ER": "er",
        "A-GEM": "agem",
        "iCaRL-norm": "icarl_norm",
        "LUCIR": "lucir",
        "PODNet": "podnet",
        "HCV": "hcv",
        "ER-infinite": "er_infinite",
        "Joint": "joint",
    }
    variants: dict[str, dict[str, Any]] = {name: {"method": method} for name, method in methods.items()}
    variants |= {
        "iCaRL-CNN": {"method": "icarl_cnn", "train.temperature": 1},
        "iCaRL-CNN at UAHR's temperature": {"method": "icarl_cnn"},
        "UAHR": {"method": "uahr"},
    }
    published = {"Finetune": 2.5, "ER": 13, "A-GEM": 2.5, "LUCIR": 5.5, "ER-infinite": 34.5, "Joint": 63}
    published |= {"iCaRL-CNN": 14.5, "iCaRL-CNN at UAHR's temperature": 17.78, "UAHR": 19.05}
    return Sweep("uahr/cifar100", variants, published=published)
