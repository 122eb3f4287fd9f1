"""UAHR, Table 1: with and without GRE and HDA."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    variants: dict[str, dict[str, bool]] = {
        "Neither": {"uahr.gre": False, "uahr.hda": False},
        "GRE": {"uahr.hda": False},
        "HDA": {"uahr.gre": False},
        "GRE + HDA": {},
    }
    return Sweep("uahr/cifar100", variants, published=dict(zip(variants, (17.78, 18.32, 18.38, 19.05), strict=True)))
