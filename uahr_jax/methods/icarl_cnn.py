"""iCaRL-CNN: the previous phase's sigmoids as targets for old classes, with a herded replay memory.

Rebuffi et al. (2017) as the IIRC benchmark runs it, predicting with the network in place of the nearest class mean.
It uses `train.temperature`, as UAHR does. The benchmark's is 1.
"""

from cil_jax.parts import Method, Setup, labels_and_teacher, rehearsal, term
from uahr_jax.training import TemperatureOptions


def icarl_cnn(options: TemperatureOptions, setup: Setup) -> Method:
    """UAHR with neither GRE nor HDA."""
    return rehearsal(setup, terms=[term(labels_and_teacher)], temperature=options.temperature)
