"""IIRC-CIFAR's ten class orders."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    return Sweep("uahr/cifar100", repeats={"data.order": range(10)})
