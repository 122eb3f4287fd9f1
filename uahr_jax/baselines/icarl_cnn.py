"""iCaRL-CNN: the previous phase's sigmoids as targets for old classes, with a herded replay memory.

Rebuffi et al. (2017) as the IIRC benchmark runs it, predicting with the network in place of the nearest class mean.
It uses `train.temperature`, as UAHR does. The benchmark's is 1.
"""

from cil_jax.parts.icarl import Icarl
from uahr_jax.learner import PhaseLearner


class IcarlCnn(Icarl, PhaseLearner):
    """UAHR and `tree` build on it, with other losses."""

    tempered = True
