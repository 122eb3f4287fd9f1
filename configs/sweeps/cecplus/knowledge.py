"""CEC+, Table III: fixed prototypes, trainable ones or exemplars' features as the knowledge."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    return Sweep("cecplus/cub200", grid={"krrm.knowledge": ["prototypes", "trainable", "features"]})
