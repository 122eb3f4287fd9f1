"""CEC+, Fig. 6: CEC's module (AM) or KRRM, trained on CEC's episodes (PIL) or by PIRL.

PIL here has 15 upright and 15 rotated classes, no top-K and no global loss. The encoder stays frozen in every row.
"""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    module = {"pirl.module": "attention"}
    episodes = {"pirl.ways": 15, "pirl.top_k": 30, "pirl.global_weight": 0}
    return Sweep(
        "cecplus/cub200",
        {"PIL + AM": {**episodes, **module}, "PIL + KRRM": episodes, "PIRL + AM": module, "PIRL + KRRM": {}},
    )
