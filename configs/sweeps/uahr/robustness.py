"""`tree` on cached features: IIRC-CIFAR, with all its classes cut to one size, and under CIFAR-100's own hierarchy."""

from pathlib import Path
from typing import Any

from cil_jax import Sweep


def get_sweep() -> Sweep:
    variants: dict[str, dict[str, Any]] = {
        "IIRC-CIFAR": {},
        "320 images in every class": {"data.class_size": 320},
        "CIFAR-100's 20 coarse classes": {"data.hierarchy": str(Path(__file__).with_name("cifar100_coarse.json"))},
    }
    return Sweep("uahr/cifar100_dinov2:tree", variants, repeats={"data.order": range(10)})
