"""CEC+, Fig. 5: the ways and shots of an episode.

CUB-200's smallest class has 29 training images, so 20 shots leave 9 queries. Every variant takes that many.
"""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    grid = {"pirl.ways": [5, 10, 15, 20, 25], "pirl.shots": [1, 5, 10, 15, 20]}
    return Sweep("cecplus/cub200", {"": {"pirl.queries": 9}}, grid)
