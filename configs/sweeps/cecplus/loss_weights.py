"""CEC+, Fig. 4: the weights of the local and the global loss, as a whole grid."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    weights = [0, 0.5, 1, 1.5]
    return Sweep("cecplus/cub200", grid={"pirl.local_weight": weights, "pirl.global_weight": weights})
