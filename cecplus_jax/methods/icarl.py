"""iCaRL: distillation and herded exemplars, predicting the nearest mean of exemplars.

Rebuffi et al. (2017), with a softmax in place of sigmoids as in Tao et al. (2020), and the deviations of
`cecplus_jax.tuning`. Every class keeps one number of exemplars throughout, where the paper shares out a fixed total.
"""

from cecplus_jax.tuning import TemperatureOptions
from cil_jax.parts import Method, Setup, labels_and_teacher, nearest_mean, rehearsal, term
from cil_jax.parts.prototypes import ScaleOptions


def icarl(options: TemperatureOptions, setup: Setup) -> Method:
    """The head only trains."""
    predictor = nearest_mean(setup, setup.options(ScaleOptions).scale)
    return rehearsal(setup, terms=[term(labels_and_teacher)], temperature=options.temperature, predictor=predictor)
