"""Ten random draws of shots, for plain prototypes and for CEC+."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    return Sweep("cecplus/cub200", grid={"method": ["prototypes", "cecplus"]}, repeats={"data.draw": range(10)})
