"""RanPAC: ridge regression on random features, with no gradient step after the first task.

McDonnell et al. (2023). `cil_jax.parts.ranpac` has the equations, the sources and the departures.
"""

from cil_jax.parts import Method, Setup
from cil_jax.parts.ranpac import RanpacOptions, on_random_features
from classic_jax.training import train_first_task


def ranpac(options: RanpacOptions, setup: Setup) -> Method:
    """It keeps no images."""
    return on_random_features(options, setup, train_first_task(setup))
