"""UAHR, Table 2: parents found by the teacher's entropy (our reading of its common uncertainty) or by UAHR."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    variants = {"Common uncertainty": {"uahr.parents": "entropy"}, "UAHR": {}}
    return Sweep("uahr/cifar100", variants, published={"Common uncertainty": 15.32})
