"""CEC+, Fig. 3b: how many concepts are mined for each query."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    return Sweep("cecplus/cub200", grid={"pirl.top_k": [2, 5, 10, 20, 50, 100]})
