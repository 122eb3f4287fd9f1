"""TEEN: plain prototypes, with each new one moved towards the base prototypes that resemble it.

Wang et al. (2023), as in wangkiw/TEEN, on the pretraining that all few-shot methods here share. Theirs has 600 epochs.
"""

from ml_collections import ConfigDict

from cecplus_jax.baselines.prototypes import Prototypes
from cil_jax.core.config import load_config, require_range
from cil_jax.engine.interfaces import Spec


class Teen(Prototypes):
    """`teen.share` takes the place of `classifier.calibration`."""

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        require_range(config, "teen.share", high=1)
        super().__init__(load_config(config, {"classifier.calibration": config.teen.share}), spec)
