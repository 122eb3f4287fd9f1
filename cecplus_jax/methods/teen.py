"""TEEN: plain prototypes, with each new one moved towards the base prototypes that resemble it.

Wang et al. (2023), as in wangkiw/TEEN, on the pretraining that all few-shot methods here share. Theirs has 600 epochs,
with AutoAugment and Cutout.
"""

from cecplus_jax.pretraining import pretrain
from cil_jax.core.options import option, options
from cil_jax.parts import Method, Setup, on_prototypes
from cil_jax.parts.prototypes import ClassifierOptions


@options("teen")
class TeenOptions:
    """For `teen`."""

    share: float = option(0.1, "In place of `classifier.calibration`", high=1)


def teen(options: TeenOptions, setup: Setup) -> Method:
    """Plain prototypes with calibration."""
    return on_prototypes(setup, pretrain(setup), classifier=setup.options(ClassifierOptions, calibration=options.share))
