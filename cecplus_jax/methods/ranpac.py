"""RanPAC: ridge regression on random features, with no gradient step after the base session.

McDonnell et al. (2023). `cil_jax.parts.ranpac` has the equations, the sources and the departures.
"""

from cecplus_jax.pretraining import pretrain
from cil_jax.parts import Method, Setup
from cil_jax.parts.ranpac import RanpacOptions, on_random_features


def ranpac(options: RanpacOptions, setup: Setup) -> Method:
    """On the shared pretraining."""
    return on_random_features(options, setup, pretrain(setup))
