"""CEC+, Table II: KRRM and the two kinds of hard concept mining.

The paper leaves two kinds of row undefined. In our reading, mining without KRRM trains CEC's module, and KRRM without
mining trains on plain episodes: upright classes, no top-K and no global loss.
"""

from typing import Any

from cil_jax import Sweep


def get_sweep() -> Sweep:
    overall, local, cec = {"pirl.local_weight": 0}, {"pirl.global_weight": 0}, {"pirl.module": "attention"}
    variants: dict[str, dict[str, Any]] = {
        "Prototypes": {"method": "prototypes"},
        "HCM-G": {**cec, **overall},
        "HCM-L": {**cec, **local},
        "HCM-G + HCM-L": cec,
        "KRRM": {**local, "pirl.rotation": False, "pirl.top_k": 1_000_000},
        "KRRM + HCM-G": overall,
        "KRRM + HCM-L": local,
        "KRRM + HCM-G + HCM-L": {},
    }
    published = dict(zip(variants, (58.18, 58.99, 59.41, 60.08, 58.99, 59.82, 59.60, 60.97), strict=True))
    return Sweep("cecplus/cub200", variants, published=published)
