"""FeCAM: the nearest prototype by each class's own Mahalanobis distance, with nothing trained after the first task.

Goswami et al. (2023). `cil_jax.parts.fecam` has the equations, the sources and the departures.
"""

from cil_jax.parts import Method, Setup
from cil_jax.parts.fecam import FecamOptions, on_covariances
from classic_jax.training import train_first_task


def fecam(options: FecamOptions, setup: Setup) -> Method:
    """It keeps no images."""
    return on_covariances(options, setup, train_first_task(setup))
