"""UAHR's margin and gamma, under the paper's loss. The released loss has no gamma."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    grid = {"uahr.margin": [0.05, 0.1, 0.2, 0.4], "uahr.gamma": [1.0, 5.0, 10.0, 20.0]}
    return Sweep("uahr/cifar100", {"": {"uahr.loss": "paper"}}, grid)
