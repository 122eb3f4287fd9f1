"""FeCAM: the nearest prototype by each class's own Mahalanobis distance, with nothing trained after the base session.

Goswami et al. (2023), by default in the form of their few-shot code. `cil_jax.parts.fecam` has the equations, the
sources and the departures.
"""

from cecplus_jax.pretraining import pretrain
from cil_jax.core.options import options
from cil_jax.parts import Method, Setup
from cil_jax.parts.fecam import FecamOptions, on_covariances


@options("fecam", form="transformer")
class FewShotFecamOptions(FecamOptions):
    """For `fecam`."""


def fecam(options: FewShotFecamOptions, setup: Setup) -> Method:
    """On the shared pretraining."""
    return on_covariances(options, setup, pretrain(setup))
